"""Computes everything that `taskpick score` says about one or two files of predictions."""

from collections.abc import Sequence
from pathlib import Path

from taskpick.search.analysis.prediction_files import line_up, read_gold, read_predictions
from taskpick.spaces.kinds import KINDS, Kind, MetricName
from taskpick.spaces.spec.data import Column
from taskpick.trainers.statistics.analysis import Analysis, analyse
from taskpick.trainers.statistics.comparisons import Lead, correlation_p, fisher_z_p, paired_lead
from taskpick.trainers.statistics.intervals import Score, score_labels
from taskpick.trainers.statistics.metrics import METRICS, Labels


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
) -> Scorecard:
    given = read_predictions(first)
    gold = read_gold(gold_path, given, kind, label, by)
    predicted = line_up(given, gold, gold_path)
    rival = None if second is None else line_up(read_predictions(second), gold, gold_path)
    metric, *others = (m for m in KINDS[gold.kind].metrics if not METRICS[m].reads_probabilities)
    own = score_labels(metric, gold.gold, predicted)
    pearson = own.score if metric == "pearson" else None
    return Scorecard(
        **dict(own),
        metric=metric,
        p=None if pearson is None else correlation_p(pearson, own.n),
        other_metrics={name: score_labels(name, gold.gold, predicted) for name in others},
        comparison=None
        if rival is None
        else _compare(metric, gold.gold, predicted, rival, pearson),
        errors=analyse(metric, gold, predicted, list(gold.columns)),
    )


def _compare(
    metric: MetricName, gold: Labels, first: Labels, second: Labels, pearson: float | None
) -> Comparison:
    theirs, fisher = score_labels(metric, gold, second), None
    if pearson is not None and theirs.score is not None:
        fisher = fisher_z_p(pearson, theirs.score, len(gold))
    lead = paired_lead(metric, gold, first, second)
    return Comparison(**dict(theirs), lead=lead, fisher_z_p=fisher)
