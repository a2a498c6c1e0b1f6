"""`prepare` turns a spec into the data of a run: read, split, cleared of leaks and audited."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from taskpick.spaces.audit import distributions
from taskpick.spaces.audit.findings import (
    Findings,
    data_facts,
    remarks,
    seen_warnings,
    shared_sentence_warning,
    small_test_warning,
    split_audit,
    split_warnings,
)
from taskpick.spaces.audit.keys import key_hash
from taskpick.spaces.audit.leaks import Rows, TargetIndex
from taskpick.spaces.audit.report import Audit, TargetAudit
from taskpick.spaces.audit.sources import (
    ClearedSource,
    clear_source,
    containment,
    containment_warnings,
)
from taskpick.spaces.audit.splits import Rules, Splits
from taskpick.spaces.audit.target import Splitter
from taskpick.spaces.catalog.fetch import NotAvailable
from taskpick.spaces.errors import InputError, suggest_name
from taskpick.spaces.examples import Examples, check_learnable
from taskpick.spaces.kinds import KINDS, Kind, MetricName
from taskpick.spaces.preprocess import PreprocessName, preprocess
from taskpick.spaces.reading.read import read_examples
from taskpick.spaces.reading.tags import tag_classes
from taskpick.spaces.search_data import Fold, SearchData
from taskpick.spaces.sources import SourceHandle
from taskpick.spaces.spec.data import HeldOut, Target
from taskpick.spaces.spec.model import Spec

_ALL_LEAKED = "every row is also in the target"
_NOT_HERE = "it could not be downloaded"
_UNREADABLE = "it could not be read"


@dataclass(frozen=True)
class Prepared:
    """Holds the target's splits, and those of the sources that have been read so far."""

    spec: Spec
    """The spec without the sources that were skipped. A run goes on with this one."""
    search: SearchData
    test: Examples
    """Its labels are `None` if the file has none."""
    held_out: dict[str, Examples]
    splits: Splits
    shelf: dict[str, SourceHandle]
    """Every source of `spec`, read or not."""
    audit: Audit
    text_columns: tuple[str, ...]
    """The training file's; empty if it has no header."""
    preprocess: PreprocessName | None
    """Already applied to every text here. A shipped model must apply it to its input."""
    _target: "_SplitTarget" = field(repr=False, compare=False)
    _read: "_ReadSources" = field(repr=False, compare=False)

    def with_sources(self, names: Iterable[str]) -> "Prepared":
        """Return a copy in which these sources are read too, unless they have to be skipped."""
        findings = Findings()
        read = self._read.extended(names, self._target.index, findings)
        findings.raise_any()
        return _assemble(self._target, read)


def prepare(
    spec: Spec,
    *,
    sources: Iterable[str] | None = None,
    rules: Rules = 2,
    earlier: Splits | None = None,
    first_rows: int | None = None,
) -> Prepared:
    """Read and split the target, and read the named sources, or by default all of them.

    A run of format 1 needs `rules=1`, which gives the rows that it began with. With `earlier`, that
    run's test rows stay in the test set, and the rows that it learnt from stay out of it.
    `first_rows` takes the target's file as it was before more rows were appended to that many.
    """
    if earlier is not None and rules == 1:
        raise ValueError("rules 1 cannot keep an earlier run's splits")
    findings = Findings()
    target = None
    with findings.about("target", spec.target):
        splitter = Splitter(spec.target, spec.search.seed, rules, earlier)
        target = _prepare_target(splitter, first_rows, findings)
    shelf = {name: SourceHandle(name, source) for name, source in spec.sources.items()}
    # The sources are read even after a bad target, so that one error lists every problem.
    read = _ReadSources(spec, rules, shelf).extended(
        shelf if sources is None else sources, target.index if target else TargetIndex({}), findings
    )
    findings.raise_any()
    assert target is not None
    return _assemble(replace(target, warnings=[*target.warnings, *seen_warnings(spec)]), read)


@dataclass(frozen=True)
class _SplitTarget:
    examples: dict[str, Examples]
    folds: tuple[Fold, ...]
    splits: Splits
    metric: MetricName
    index: TargetIndex
    audit: TargetAudit
    warnings: list[str]


@dataclass(frozen=True)
class _ReadSources:
    spec: Spec
    rules: Rules
    shelf: dict[str, SourceHandle]
    cleared: Mapping[str, ClearedSource] = field(default_factory=dict)
    skipped: Mapping[str, str] = field(default_factory=dict)

    def extended(
        self, names: Iterable[str], index: TargetIndex, findings: Findings
    ) -> "_ReadSources":
        cleared, skipped = dict(self.cleared), dict(self.skipped)
        for name in names:
            if name not in self.shelf:
                raise InputError(f"{name!r} is not a source. {suggest_name(name, self.shelf)}")
            if name in cleared or name in skipped:
                continue
            handle, needed = self.shelf[name], self._is_needed(name)
            with findings.about(f"sources.{name}", handle.source):
                try:
                    found = clear_source(handle, index, self.rules, self.spec.search.seed)
                except InputError as error:
                    if needed or not handle.source.optional:
                        raise
                    failed = _NOT_HERE if isinstance(error, NotAvailable) else _UNREADABLE
                    skipped[name] = f"{failed} ({error})"
                    continue
                if not found.examples:
                    # Near copies are a judgement, which should not stop a run.
                    if needed or not (handle.source.optional or found.audit.near):
                        raise InputError(f"{_ALL_LEAKED}. Remove this source.")
                    skipped[name] = _ALL_LEAKED
                rewritten = _rewritten(found.examples, self.spec.target.preprocess)
                cleared[name] = replace(found, examples=rewritten)
        return replace(self, cleared=cleared, skipped=skipped)

    def _is_needed(self, name: str) -> bool:
        named = (*self.spec.search.together, *(pin.sources for pin in self.spec.pins))
        return self.spec.sources[name].required or any(name in names for names in named)


def _assemble(target: _SplitTarget, read: _ReadSources) -> Prepared:
    spec = read.spec
    cleared = {name: read.cleared[name] for name in spec.sources if name in read.cleared}
    skipped = {name: read.skipped[name] for name in spec.sources if name in read.skipped}
    usable = {name: each for name, each in cleared.items() if name not in skipped}
    if skipped:
        kept = {name: source for name, source in spec.sources.items() if name not in skipped}
        spec = spec.model_copy(update={"sources": kept})
    within = containment(usable)
    # Nobody needs a warning that two sets of `auto` are kin, which the catalog says.
    automatic = {name for name, each in spec.sources.items() if each.optional and each.use}
    audit = Audit(
        target=target.audit,
        sources={
            name: each.audit.model_copy(update={"within": within.get(name, {})})
            for name, each in cleared.items()
        },
        skipped=skipped,
        warnings=[
            *target.warnings,
            *(warning for each in cleared.values() for warning in each.warnings),
            *_skip_warnings(skipped),
            *containment_warnings(within, automatic),
        ],
    )
    held_out = dict(target.examples)
    train, validation = held_out.pop("train"), held_out.pop("validation", None)
    sources = {name: each.examples for name, each in usable.items()}
    names = tuple(column for column in target.audit.text if isinstance(column, str))
    return Prepared(
        spec=spec,
        search=SearchData(train, validation, target.folds, sources, target.metric, read.rules == 1),
        test=held_out.pop("test"),
        held_out=held_out,
        splits=target.splits,
        shelf={name: read.shelf[name] for name in spec.sources},
        audit=audit,
        text_columns=names if len(names) == len(target.audit.text) else (),
        preprocess=spec.target.preprocess,
        _target=target,
        _read=read,
    )


def _skip_warnings(skipped: Mapping[str, str]) -> list[str]:
    leaked = [name for name, reason in skipped.items() if reason == _ALL_LEAKED]
    missing = [name for name, reason in skipped.items() if reason.startswith(_NOT_HERE)]
    warnings = [f"Skipped, because {_ALL_LEAKED}: {', '.join(leaked)}."] if leaked else []
    if missing:
        warnings.append(
            f"Skipped: {', '.join(missing)}. For {missing[0]}, {skipped[missing[0]]}. "
            "`taskpick data fetch` gathers catalog sets for a machine with no network."
        )
    return warnings + [
        f"{name}: Skipped, because {reason}. Mend it, or give it an entry of its own in `sources`."
        for name, reason in skipped.items()
        if reason.startswith(_UNREADABLE)
    ]


def _prepare_target(splitter: Splitter, first_rows: int | None, findings: Findings) -> _SplitTarget:
    target = splitter.target
    extra = [*target.slices, *(() if target.group is None else (target.group,))]
    reading = read_examples(target, extra=extra)
    if first_rows is not None:
        reading = replace(reading, examples=_first(reading.examples, first_rows))
    check_learnable(reading.where, reading.examples)
    warnings = remarks("target", reading)
    metric = _metric(target, reading.examples.kind)
    wanted = {
        **({"validation": target.validation} if target.validation else {}),
        "test": target.test or HeldOut(share=target.test_share),
        **target.held_out,
    }
    carve = {name: part for name, part in wanted.items() if part.carved}
    division = splitter.divide(reading.examples, carve)
    warnings += division.warnings
    splits, used, guarded = dict(division.splits), dict(division.rows), dict(division.rows)
    for name in (name for name in wanted if name not in carve):
        with findings.about(f"target.{name}", wanted[name]):
            held = read_examples(wanted[name].within(target), reading, extra)
            warnings += remarks(name, held)
            splits[name] = splitter.given(name, held.examples, wanted[name].max_rows, warnings)
            used[name] = Rows.of(held.examples.kind, splits[name].texts)
            # Unlabelled rows count too, or the sources would depend on the test's labels.
            whole = len(splits[name]) == len(held.every_text)
            guarded[name] = used[name] if whole else Rows.of(held.examples.kind, held.every_text)
    for name in ("train", "validation"):
        if name in splits:
            check_learnable(f"the {name} split", splits[name])
    splits = {name: splits[name] for name in ("train", *wanted) if name in splits}
    train = splits["train"]

    index = TargetIndex({name: guarded[name] for name in splits})
    # Rows that were left out for an earlier run's sake flatter no score.
    compared = TargetIndex({name: used[name] for name in splits}) if splitter.earlier else index
    shared = compared.shared_with_training()
    audit = TargetAudit(
        **data_facts(target, reading),
        splits={name: split_audit(each, train) for name, each in splits.items()},
        repeated=compared.repeats(),
        near=compared.near_repeats(),
        shared_sentences={f"train and {name}": counts[0] for name, counts in shared.items()},
        bridging=division.bridging,
        agreement=None if reading.ratings is None else distributions.agreement(reading.ratings),
    )
    warnings += split_warnings(splits, audit, target)
    for name, (sentences, pairs) in shared.items():
        rows = len(guarded[name].keys)
        warnings.append(shared_sentence_warning(name, sentences, pairs, rows, name in carve))
    if "test" in splits and splits["test"].labels is not None:
        share = wanted["test"].share
        warnings += filter(None, [small_test_warning(len(splits["test"]), train, metric, share)])

    hashes = {name: [*map(key_hash, used[name].keys)] for name in splits}
    if splitter.earlier and (
        lost := set(splitter.earlier.rows["test"]) - set(hashes.get("test", ()))
    ):
        warnings.append(
            f"{len(lost):,} of the earlier run's test rows are not in this test set: they were "
            "removed, reworded or left unlabelled. A reworded row counts as a new one."
        )
    fold_of = {row: n for n, fold in enumerate(division.folds) for row in fold.scored_rows}
    record = Splits(rules=splitter.rules, rows=hashes, folds=[fold_of[r] for r in sorted(fold_of)])
    folds = division.folds
    if "validation" in splits:
        folds = (Fold(tuple(range(len(train))), tuple(range(len(splits["validation"])))),)
    splits = {name: _rewritten(each, target.preprocess) for name, each in splits.items()}
    return _SplitTarget(splits, folds, record, metric, index, audit, warnings)


def _first(examples: Examples, count: int) -> Examples:
    """Keep the first rows, and only the classes that reading those alone would give."""
    first = examples.take(range(min(count, len(examples))))
    if first.labels is None or first.form.label == "score":
        return first
    if first.form.label == "tags":
        return replace(first, classes=tag_classes(first.labels))
    return replace(first, classes=tuple(sorted(set(first.labels))))


def _metric(target: Target, kind: Kind) -> MetricName:
    fitting = KINDS[kind].metrics
    if target.metric not in (None, *fitting):
        raise InputError(
            f"the metric {target.metric} does not fit the kind {kind}. "
            f"Choose from: {', '.join(fitting)}; or give another `kind`."
        )
    return target.metric or fitting[0]


def _rewritten(examples: Examples, name: PreprocessName | None) -> Examples:
    if name is None:
        return examples
    return replace(examples, texts=[preprocess(name, texts) for texts in examples.texts])
