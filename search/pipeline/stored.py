"""Reads a run's data with the rows that the run began with."""

from collections.abc import Iterable
from dataclasses import replace

from taskpick.search.store.basis import Basis, stored_basis
from taskpick.search.store.folder import RunFolder
from taskpick.search.store.opening import stored_spec
from taskpick.search.store.splits import earlier_splits, stored_rules, stored_splits
from taskpick.search.store.study import open_study
from taskpick.search.store.summary import Summary
from taskpick.spaces.audit.leaks import find_copies
from taskpick.spaces.audit.splits import Splits
from taskpick.spaces.errors import InputError
from taskpick.spaces.prepare import Prepared, prepare
from taskpick.spaces.spec.model import Spec


def stored_data(folder: RunFolder, sources: Iterable[str] = ()) -> Prepared:
    """Read a run's target and the named sources again, or refuse if they have changed.

    Rows that were appended to the target's file since the run finished are left out.
    """
    with open_study(folder) as study:
        basis, spec = stored_basis(study, folder), stored_spec(folder)
    if basis is None:
        raise InputError(f"the run in {folder.root} has not begun. Repeat `taskpick run`.")
    first_rows = Summary.load(folder).audit.target.rows if folder.summary.exists() else None
    rules, earlier = stored_rules(folder), earlier_splits(folder)
    prepared = prepare(spec, sources=sources, rules=rules, earlier=earlier, first_rows=first_rows)
    prepared = as_begun(prepared, basis, earlier, first_rows)
    present = Basis.of(spec, prepared)
    changed = [key for key, value in present.common.items() if basis.common.get(key) != value]
    changed += [
        f"the rows of sources.{name}"
        for name, source in present.sources.items()
        if name in basis.sources and basis.sources[name].rows != source.rows
    ]
    if changed:
        raise InputError(
            f"the data that {folder.spec} names has changed since the run ({changed[0]}), so its "
            "test rows may have been trained on. Restore the files, or run the search again."
        )
    return replace(prepared, spec=with_mixing(prepared.spec, basis))


def splits_of(folder: RunFolder) -> Splits:
    """Give a run's splits. Format 1 did not store them, so its data is read again."""
    return stored_splits(folder) or stored_data(folder).splits


def with_mixing(spec: Spec, basis: Basis) -> Spec:
    if basis.mixing is None:
        return spec
    training = spec.training.model_copy(update={"mixing": basis.mixing})
    return spec.model_copy(update={"training": training})


def as_begun(
    prepared: Prepared, basis: Basis | None, earlier: Splits | None, first_rows: int | None = None
) -> Prepared:
    """Undo what a held-out set that was added later does to the sources.

    Trials have trained on any rows that such a set shares with a source. So the source keeps them,
    and the held-out set loses them.
    """
    sources, held_out = dict(prepared.search.sources), dict(prepared.held_out)
    warnings, target = list(prepared.audit.warnings), prepared.spec.target
    for name, rows in prepared.search.sources.items():
        begun = basis and basis.sources.get(name)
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
