"""Computes everything that `taskpick score` says about one or two files of predictions."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from taskpick.search.analysis.prediction_files import line_up, read_gold, read_predictions
from taskpick.spaces.errors import InputError
from taskpick.spaces.examples import Examples
from taskpick.spaces.kinds import KINDS, Kind, MetricName
from taskpick.spaces.spec.data import Column
from taskpick.trainers.labels.label_type import Labels
from taskpick.trainers.labels.table import METRICS
from taskpick.trainers.statistics.analysis import Analysis, analyse
from taskpick.trainers.statistics.comparisons import Lead, correlation_p, fisher_z_p, paired_lead
from taskpick.trainers.statistics.intervals import Score, score_labels
from taskpick.trainers.statistics.metrics import as_labels


class Comparison(Score):
    """The second file's score, and the first's lead over it."""

    lead: Lead | None
    fisher_z_p: float | None


class Scorecard(Score):
    metric: MetricName
    p: float | None
    """Of a correlation this strong by chance."""
    other_metrics: dict[MetricName, Score]
    comparison: Comparison | None
    errors: Analysis


def score_files(
    gold_path: Path,
    first: Path,
    second: Path | None = None,
    *,
    kind: Kind | None = None,
    label: Column | None = None,
    by: Sequence[Column] = (),
    metric: MetricName | None = None,
) -> Scorecard:
    given = read_predictions(first)
    gold = read_gold(gold_path, given, kind, label, by)
    # Numbers may be classes or scores. A metric says which, and so do columns of probabilities.
    sign = metric or ("auroc" if given.probabilities else None)
    if sign and kind is None and sign not in gold.form.metrics:
        shape = gold.form.shape if any(gold.texts) else None
        fitting = (n for n, f in KINDS.items() if sign in f.metrics and shape in (None, f.shape))
        gold = read_gold(gold_path, given, next(fitting, None), label, by)
    if metric and metric not in gold.form.metrics:
        raise InputError(
            f"--metric {metric} does not fit the kind {gold.kind}. "
            f"Choose from: {', '.join(gold.form.metrics)}."
        )
    metric = metric or gold.form.metrics[0]
    files = [given] if second is None else [given, read_predictions(second)]
    predicted = [line_up(file, gold, gold_path) for file in files]
    for file, each in zip(files, predicted, strict=True):
        if not _can_score(metric, each):
            raise InputError(
                f"{file.path} holds classes, and {metric} needs their probabilities. "
                "`taskpick predict DIR FILE --out RESULT.csv` writes them."
            )
    return scorecard(metric, gold, *predicted)


def scorecard(
    metric: MetricName, gold: Examples, predicted: Labels, rival: Labels | None = None
) -> Scorecard:
    """Score `predicted`, which holds for each row a label or its class probabilities."""
    scores = {
        name: score_labels(name, gold.gold, _as_read_by(name, predicted))
        for name in gold.form.metrics
        if _can_score(name, predicted)
    }
    own, answers = scores.pop(metric), _as_read_by(metric, predicted)
    pearson = own.score if metric == "pearson" else None
    return Scorecard(
        **dict(own),
        metric=metric,
        p=None if pearson is None else correlation_p(pearson, own.n),
        other_metrics=scores,
        comparison=None
        if rival is None
        else _compare(metric, gold.gold, answers, _as_read_by(metric, rival), pearson),
        errors=analyse(metric, gold, answers, list(gold.columns)),
    )


def _can_score(metric: MetricName, predicted: Labels) -> bool:
    return isinstance(predicted[0], Mapping) or not METRICS[metric].reads_probabilities


def _as_read_by(metric: MetricName, predicted: Labels) -> Labels:
    return predicted if METRICS[metric].reads_probabilities else as_labels(predicted)


def _compare(
    metric: MetricName, gold: Labels, first: Labels, second: Labels, pearson: float | None
) -> Comparison:
    theirs, fisher = score_labels(metric, gold, second), None
    if pearson is not None and theirs.score is not None:
        fisher = fisher_z_p(pearson, theirs.score, len(gold))
    lead = paired_lead(metric, gold, first, second)
    return Comparison(**dict(theirs), lead=lead, fisher_z_p=fisher)
