"""Reads the data of a run that starts or goes on, with the rows and settings that it began with."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

from taskpick.search.pipeline.screening import is_screened
from taskpick.search.store.conditions import Conditions, stored_conditions
from taskpick.search.store.folder import RunFolder
from taskpick.search.store.opening import stored_spec
from taskpick.search.store.splits import earlier_splits, stored_rules, stored_splits
from taskpick.search.store.study import open_study
from taskpick.search.store.summary import FinishedRun, Summary
from taskpick.spaces.audit.leaks import find_copies
from taskpick.spaces.audit.splits import Splits
from taskpick.spaces.errors import InputError
from taskpick.spaces.prepare import Prepared, prepare
from taskpick.spaces.run_defaults import with_defaults
from taskpick.spaces.search_data import Defaults
from taskpick.spaces.spec.checkpoints import Checkpoint
from taskpick.spaces.spec.model import Spec


@dataclass(frozen=True)
class Start:
    """Holds what a run reads before it takes hold of its folder."""

    prepared: Prepared
    earlier: Splits | None
    """The splits that this run's respect."""
    origin: FinishedRun | None
    """The run that `--from` names."""
    checkpoints: tuple[Checkpoint, ...] = ()
    """The spec's, once they have been filled in."""


def read_data(spec: Spec, folder: RunFolder, from_run: RunFolder | None = None) -> Start:
    """Read and split the target, and read the sources unless a screen will choose among them."""
    origin, earlier, rules = None, earlier_splits(folder), stored_rules(folder)
    if from_run is not None:
        if from_run.root.resolve() == folder.root.resolve():
            raise InputError("--from names the same folder as --out. Give a new folder as --out.")
        if earlier is None and folder.spec.exists() and folder.study.exists():
            raise InputError(
                f"the run in {folder.root} began without --from. Give a new folder as --out."
            )
        origin = FinishedRun.load(from_run)
        earlier = earlier or splits_of(from_run)
    if folder.spec.exists() and "sources" not in spec.model_fields_set:
        spec = _with_first_defaults(spec, folder)
    sources = () if is_screened(spec) else None
    prepared = prepare(spec, sources=sources, rules=rules, earlier=earlier)
    if origin and origin.summary.audit.target.kind != prepared.test.kind:
        raise InputError(
            f"--from: the target in {origin.folder.root} is {origin.summary.audit.target.kind}, "
            f"and this one is {prepared.test.kind}. Name a run on the same task."
        )
    return Start(prepared, earlier, origin)


def _with_first_defaults(spec: Spec, folder: RunFolder) -> Spec:
    """Keep the sources for pairs, which were once every kind's default, in a run that has them."""
    with suppress(InputError):  # A damaged spec is written again.
        if stored_spec(folder).labelled_sources == spec.sources:
            return spec.model_copy(update={"sources": spec.sources})
    return spec


def stored_data(folder: RunFolder, sources: Iterable[str] = ()) -> Prepared:
    """Read a run's target and the named sources again, or refuse if they have changed.

    Rows that were appended to the target's file since the run finished are left out.
    """
    with open_study(folder) as study:
        conditions, spec = stored_conditions(study, folder), stored_spec(folder)
    if conditions is None:
        raise InputError(f"the run in {folder.root} has not begun. Repeat `taskpick run`.")
    first_rows = Summary.load(folder).audit.target.rows if folder.summary.exists() else None
    rules, earlier = stored_rules(folder), earlier_splits(folder)
    prepared = prepare(spec, sources=sources, rules=rules, earlier=earlier, first_rows=first_rows)
    prepared = as_begun(prepared, conditions, earlier, first_rows)
    spec = prepared.spec
    present = Conditions.of(spec, prepared)
    changed = [key for key, value in present.common.items() if conditions.common.get(key) != value]
    changed += [
        f"the rows of sources.{name}"
        for name, source in present.sources.items()
        if name in conditions.sources and conditions.sources[name].rows != source.rows
    ]
    if changed:
        raise InputError(
            f"the data that {folder.spec} names has changed since the run ({changed[0]}), so its "
            "test rows may have been trained on. Restore the files, or run the search again."
        )
    return replace(with_factors(prepared, conditions), spec=with_mixing(spec, conditions))


def splits_of(folder: RunFolder) -> Splits:
    """Give a run's splits, by reading its data again if they are not stored."""
    return stored_splits(folder) or stored_data(folder).splits


def with_mixing(spec: Spec, conditions: Conditions) -> Spec:
    if conditions.mixing is None:
        return spec
    training = spec.training.model_copy(update={"mixing": conditions.mixing})
    return spec.model_copy(update={"training": training})


def with_factors(prepared: Prepared, conditions: Conditions) -> Prepared:
    search = replace(prepared.search, stage_factors=conditions.stage_factors)
    return replace(prepared, search=search)


def as_begun(
    prepared: Prepared,
    conditions: Conditions | None,
    earlier: Splits | None,
    first_rows: int | None = None,
) -> Prepared:
    """Give the data the defaults and the source rows that the run began with, if it has begun."""
    if conditions is None:
        return with_defaults(prepared, Defaults())
    prepared = _with_first_sources(prepared, conditions, earlier, first_rows)
    spec, defaults = prepared.spec, conditions.defaults
    if defaults.max_length and spec.training.max_length is None:
        # The run's recipes spell their cut out, and new ones must be equal to them.
        training = spec.training.model_copy(update={"max_length": defaults.max_length})
        prepared = replace(prepared, spec=spec.model_copy(update={"training": training}))
    return with_defaults(prepared, defaults)


def _with_first_sources(
    prepared: Prepared, conditions: Conditions, earlier: Splits | None, first_rows: int | None
) -> Prepared:
    """Undo what a held-out set that was added later does to the sources.

    Trials have trained on any rows that such a set shares with a source. So the source keeps them,
    and the held-out set loses them.
    """
    sources, held_out = dict(prepared.search.sources), dict(prepared.held_out)
    warnings, target = list(prepared.audit.warnings), prepared.spec.target
    for name, rows in prepared.search.sources.items():
        begun = conditions.sources.get(name)
        if not begun or begun.rows == rows.fingerprint or set(held_out) <= set(begun.held_out):
            continue
        known = {key: each for key, each in target.held_out.items() if key in begun.held_out}
        spec = prepared.spec.model_copy(
            update={"target": target.model_copy(update={"held_out": known})}
        )
        rules = prepared.splits.rules
        then = prepare(spec, sources=[name], rules=rules, earlier=earlier, first_rows=first_rows)
        sources[name] = then.search.sources[name]
        for key in [key for key in held_out if key not in known]:
            seen = set(find_copies(held_out[key], sources[name]).positions)
            if len(seen) == len(held_out[key]):
                raise InputError(
                    f"target.held_out.{key}: every row is in the source {name}, which this run has "
                    "trained on. Remove the set, or give a new folder as --out."
                )
            if seen:
                held_out[key] = held_out[key].take(sorted(set(range(len(held_out[key]))) - seen))
                warnings.append(
                    f"{key}: {len(seen):,} rows are left out of its score, because trials had "
                    f"trained on them in {name} before the set was added. They stay in {name}."
                )
    return replace(
        prepared,
        search=replace(prepared.search, sources=sources),
        held_out=held_out,
        audit=prepared.audit.model_copy(update={"warnings": warnings}),
    )
