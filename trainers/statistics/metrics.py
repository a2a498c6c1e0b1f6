"""Defines the metrics. Each takes row weights, so thousands of resamples are scored at once."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from taskpick.spaces.examples import Examples, Predictions
from taskpick.spaces.kinds import MetricName
from taskpick.trainers.statistics import ranking

Floats = NDArray[np.float64]
Labels = Sequence[Any]
Scorer = Callable[[Floats], Floats]
"""Maps (resamples, rows) row weights to (resamples,) scores, NaN where the metric is undefined."""


@dataclass(frozen=True)
class Metric:
    title: str
    scorer: Callable[[Labels, Labels], Scorer]
    """Takes the gold labels, and the predictions as `answers` gives them."""
    effective_rows: Callable[[Labels, Labels], float] | None = None
    """For a metric from 0 to 1: the rows behind a plain proportion that is as precise.

    A correlation has none.
    """
    reads_probabilities: bool = False

    def __call__(self, gold: Labels, predicted: Labels) -> float:
        return float(self.scorer(gold, predicted)(np.ones((1, len(gold))))[0])


def answers(metric: MetricName, examples: Examples, predictions: Predictions) -> list[Any]:
    """Return what `metric` reads for each row: a label, or a dict from class to probability."""
    if METRICS[metric].reads_probabilities:
        return by_class(examples.classes, predictions)
    return examples.decode(predictions)


def by_class(classes: Sequence[str], probabilities: Predictions) -> list[dict[str, float]]:
    return [dict(zip(classes, row, strict=True)) for row in probabilities.tolist()]


def as_labels(predicted: Labels) -> list[Any]:
    """Turn `answers` into labels, by taking the likeliest class where a row has probabilities."""
    return [max(row, key=row.__getitem__) if isinstance(row, Mapping) else row for row in predicted]


def score(metric: MetricName, examples: Examples, predictions: Predictions) -> float:
    return METRICS[metric](examples.gold, answers(metric, examples, predictions))


def weighted_scores(
    metric: MetricName, examples: Examples, predictions: Predictions, weights: Floats
) -> Floats:
    """Score under (resamples, rows) row weights. Spearman keeps the whole set's ranks."""
    return METRICS[metric].scorer(examples.gold, answers(metric, examples, predictions))(weights)


def bootstrap_weights(rows: int, resamples: int, seed: int) -> Floats:
    """Count how often each row is drawn in each resample. Share them to pair a comparison."""
    generator = np.random.default_rng(seed)
    return generator.multinomial(rows, np.full(rows, 1 / rows), resamples).astype(np.float64)


def _of_sums(
    row_terms: Callable[[Labels, Labels], Floats], from_sums: Callable[[Floats], Floats]
) -> Callable[[Labels, Labels], Scorer]:
    """Build a scorer from each row's (rows, terms) and a function of their weighted sums."""

    def scorer(gold: Labels, predicted: Labels) -> Scorer:
        terms = row_terms(gold, predicted)
        return lambda weights: from_sums(weights @ terms)

    return scorer


def _ratio(top: Floats, bottom: Floats) -> Floats:
    return np.asarray(top / np.where(bottom > 0, bottom, np.nan))


def _standardised(values: Labels) -> Floats:
    """Centre and scale, which keeps the sums exact whatever the labels' units."""
    array = np.asarray(values, dtype=np.float64)
    if array.min() == array.max():
        return np.zeros_like(array)
    return np.asarray((array - array.mean()) / array.std())


def _pearson_terms(gold: Labels, predicted: Labels) -> Floats:
    x, y = _standardised(gold), _standardised(predicted)
    return np.column_stack([np.ones_like(x), x, y, x * x, y * y, x * y])


def _spearman_terms(gold: Labels, predicted: Labels) -> Floats:
    from scipy.stats import rankdata  # Slow to import, and only this metric needs it.

    return _pearson_terms(rankdata(gold), rankdata(predicted))


def _pearson(sums: Floats) -> Floats:
    n, x, y, xx, yy, xy = np.moveaxis(sums, -1, 0)
    spread = (n * xx - x * x) * (n * yy - y * y)
    spread = np.where(spread > 1e-12 * n**4, spread, 0)
    return np.clip(_ratio(n * xy - x * y, np.sqrt(spread)), -1, 1)


def _accuracy_terms(gold: Labels, predicted: Labels) -> Floats:
    return np.array([(g == p, 1) for g, p in zip(gold, predicted, strict=True)], dtype=np.float64)


def _quotient(sums: Floats) -> Floats:
    return _ratio(sums[..., 0], sums[..., 1])


def _class_terms(gold: Labels, predicted: Labels) -> Floats:
    """Give each row's part in the numerator and the denominator of each class's F1."""
    classes = np.array(sorted({*gold, *predicted}))
    is_gold, is_predicted = (np.array(each)[:, None] == classes for each in (gold, predicted))
    return np.hstack([2.0 * (is_gold & is_predicted), 1.0 * is_gold + is_predicted])


def _macro_f1(sums: Floats) -> Floats:
    top, bottom = np.split(sums, 2, axis=-1)
    return _ratio(np.nansum(_ratio(top, bottom), axis=-1), (bottom > 0).sum(axis=-1))


def spans(tags: Sequence[str]) -> set[tuple[int, int, str]]:
    """Find the (start, end, type) of each BIO span. An `I-` with nothing to continue opens one."""
    found = set()
    start, open_type = 0, None
    for position, tag in enumerate([*tags, "O"]):
        if open_type is not None and tag == f"I-{open_type}":
            continue
        if open_type is not None:
            found.add((start, position, open_type))
        start, open_type = position, None if tag == "O" else tag[2:]
    return found


def _span_terms(gold: Labels, predicted: Labels) -> Floats:
    pairs = zip(map(spans, gold), map(spans, predicted), strict=True)
    return np.array([(2 * len(g & p), len(g) + len(p)) for g, p in pairs], dtype=np.float64)


def _span_count(gold: Labels, predicted: Labels) -> float:
    return float(_span_terms(gold, predicted)[:, 1].sum() / 2)


def _balanced_rows(gold: Labels, predicted: Labels) -> float:
    """Count the rows behind a mean over classes, which a rare class makes fewer than there are."""
    counts = Counter(gold).values()
    return len(counts) ** 2 / sum(1 / count for count in counts)


def _positive_rows(gold: Labels, predicted: Labels) -> float:
    wanted = ranking.scored_classes(gold, predicted)
    return _balanced_rows([label for label in gold if label in wanted], predicted)


METRICS: dict[MetricName, Metric] = {
    "pearson": Metric("Pearson", _of_sums(_pearson_terms, _pearson)),
    "spearman": Metric("Spearman", _of_sums(_spearman_terms, _pearson)),
    "accuracy": Metric("Accuracy", _of_sums(_accuracy_terms, _quotient), lambda gold, _: len(gold)),
    "macro_f1": Metric("Macro F1", _of_sums(_class_terms, _macro_f1), _balanced_rows),
    "auroc": Metric(
        "AUROC", partial(ranking.scorer, ranking.auroc), _balanced_rows, reads_probabilities=True
    ),
    "average_precision": Metric(
        "Average precision",
        partial(ranking.scorer, ranking.average_precision),
        _positive_rows,
        reads_probabilities=True,
    ),
    "span_f1": Metric("Span F1", _of_sums(_span_terms, _quotient), _span_count),
}
