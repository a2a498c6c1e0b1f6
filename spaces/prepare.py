"""From a spec to the data of a run: read, split, cleared of leaks and audited."""

from dataclasses import dataclass, replace

from taskpick.spaces.audit import distributions
from taskpick.spaces.audit.findings import (
    Findings,
    data_facts,
    remarks,
    split_audit,
    split_warnings,
)
from taskpick.spaces.audit.leaks import TargetIndex, row_key
from taskpick.spaces.audit.report import Audit, SourceAudit, TargetAudit
from taskpick.spaces.audit.splits import sample_positions
from taskpick.spaces.audit.target import divide
from taskpick.spaces.errors import InputError
from taskpick.spaces.examples import Examples
from taskpick.spaces.kinds import KINDS, Kind, MetricName
from taskpick.spaces.preprocess import PreprocessName, preprocess
from taskpick.spaces.reading.read import read_examples
from taskpick.spaces.search_data import Fold, SearchData
from taskpick.spaces.seeds import derive_seed
from taskpick.spaces.spec.data import DataReference, HeldOut, Source, Target
from taskpick.spaces.spec.model import Spec


@dataclass(frozen=True)
class Prepared:
    search: SearchData
    test: Examples
    """Its labels are `None` if the file has none."""
    held_out: dict[str, Examples]
    audit: Audit
    text_columns: tuple[str, ...]
    """The training file's; empty if it has no header."""
    preprocess: PreprocessName | None
    """Already applied to every text here. A shipped model must apply it to its input."""


@dataclass(frozen=True)
class _SplitTarget:
    splits: dict[str, Examples]
    folds: tuple[Fold, ...]
    metric: MetricName
    index: TargetIndex
    audit: TargetAudit


def prepare(spec: Spec) -> Prepared:
    findings = Findings()
    seed, rewrite = spec.search.seed, spec.target.preprocess
    target = None
    with findings.about("target", spec.target):
        target = _prepare_target(spec.target, seed, findings)
    sources, audits = {}, {}
    index = target.index if target else TargetIndex({})
    for name, source in spec.sources.items():
        with findings.about(f"sources.{name}", source):
            sources[name], audits[name] = _prepare_source(name, source, index, seed, findings)
    findings.raise_any()
    assert target is not None

    splits = {name: _rewritten(each, rewrite) for name, each in target.splits.items()}
    train, validation, test = (
        splits.pop("train"),
        splits.pop("validation", None),
        splits.pop("test"),
    )
    folds = target.folds
    if validation is not None:
        folds = (Fold(tuple(range(len(train))), tuple(range(len(validation)))),)
    sources = {name: _rewritten(each, rewrite) for name, each in sources.items()}
    names = tuple(column for column in target.audit.text if isinstance(column, str))
    return Prepared(
        search=SearchData(train, validation, folds, sources, target.metric),
        test=test,
        held_out=splits,
        audit=Audit(target=target.audit, sources=audits, warnings=findings.warnings),
        text_columns=names if len(names) == len(target.audit.text) else (),
        preprocess=rewrite,
    )


def _prepare_target(target: Target, seed: int, findings: Findings) -> _SplitTarget:
    extra = [*target.slices, *(() if target.group is None else (target.group,))]
    reading = read_examples(target, extra=extra)
    check_learnable(reading.where, reading.examples)
    findings.warnings += remarks("target", reading)
    metric = _metric(target, reading.examples.kind)
    wanted = {
        **({"validation": target.validation} if target.validation else {}),
        "test": target.test or HeldOut(share=target.test_share),
        **target.held_out,
    }
    carve = {name: part for name, part in wanted.items() if part.carved}
    division = divide(reading.examples, target, carve, seed)
    findings.warnings += division.warnings
    splits, keys = dict(division.splits), dict(division.keys)
    for name in (name for name in wanted if name not in carve):
        with findings.about(f"target.{name}", wanted[name]):
            held = read_examples(wanted[name].within(target), reading, extra)
            findings.warnings += remarks(name, held)
            # Unlabelled rows count too, or the sources would depend on the test's labels.
            keys[name] = [row_key(held.examples.kind, texts) for texts in held.every_text]
            splits[name] = _sampled(held.examples, wanted[name], derive_seed(seed, "held", name))
    for name in ("train", "validation"):
        if name in splits:
            check_learnable(f"the {name} split", splits[name])
    splits = {name: splits[name] for name in ("train", *wanted) if name in splits}
    index = TargetIndex({name: keys[name] for name in splits})
    audit = TargetAudit(
        **data_facts(target, reading),
        splits={name: split_audit(each, splits["train"]) for name, each in splits.items()},
        repeated=index.repeats(),
        bridging=division.bridging,
        agreement=None if reading.ratings is None else distributions.agreement(reading.ratings),
    )
    findings.warnings += split_warnings(splits, audit, target)
    return _SplitTarget(splits, division.folds, metric, index, audit)


def _prepare_source(
    name: str, source: Source, index: TargetIndex, seed: int, findings: Findings
) -> tuple[Examples, SourceAudit]:
    reading = read_examples(source)
    examples = reading.examples
    check_learnable(reading.where, examples)
    if source.use is None:
        findings.warnings += remarks(name, reading)
    overlap = index.overlap(examples)
    if leaked := set(overlap.leaked):
        fate = "kept, which flatters it" if source.keep_leaks else "removed"
        findings.warnings.append(f"{name}: Rows also in the target ({fate}): {len(leaked):,}.")
        if not source.keep_leaks:
            if len(leaked) == len(examples):
                raise InputError("every row is also in the target. Remove this source.")
            examples = examples.take(i for i in range(len(examples)) if i not in leaked)
    examples = _sampled(examples, source, derive_seed(seed, "source", name))
    return examples, SourceAudit(
        **data_facts(source, reading),
        leaked=len(leaked),
        leaked_by_split=overlap.by_split,
        shared_sentences=overlap.shared_sentences,
        used=len(examples),
    )


def _metric(target: Target, kind: Kind) -> MetricName:
    fitting = KINDS[kind].metrics
    if target.metric not in (None, *fitting):
        raise InputError(
            f"the metric {target.metric} does not fit the kind {kind}. "
            f"Choose from: {', '.join(fitting)}; or give another `kind`."
        )
    return target.metric or fitting[0]


def check_learnable(where: str, examples: Examples) -> None:
    if examples.labels is None:
        raise InputError(
            f"{where}: no labels were found. Name their column with `label`, "
            "or their file with `label_file`."
        )
    if examples.form.label == "tags":
        if all(tag == "O" for tags in examples.labels for tag in tags):
            raise InputError(f"{where}: every tag is O. Check the file, and `tags` if it is given.")
    elif len(set(examples.labels)) == 1:
        raise InputError(
            f"{where}: every label is {examples.labels[0]!r}, and nothing can be learnt from "
            "constant labels. Check that `label` names the right column."
        )


def _sampled(examples: Examples, reference: DataReference, seed: int) -> Examples:
    positions = sample_positions(len(examples), reference.max_rows, seed)
    return examples if len(positions) == len(examples) else examples.take(positions)


def _rewritten(examples: Examples, name: PreprocessName | None) -> Examples:
    if name is None:
        return examples
    return replace(examples, texts=[preprocess(name, texts) for texts in examples.texts])
