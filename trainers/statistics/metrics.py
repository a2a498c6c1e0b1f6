"""Metrics, each a function of sums over rows, so that thousands of resamples cost one product."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from taskpick.spaces.examples import Examples, Predictions
from taskpick.spaces.kinds import MetricName

Floats = NDArray[np.float64]
Labels = Sequence[Any]


@dataclass(frozen=True)
class Metric:
    title: str
    row_terms: Callable[[Labels, Labels], Floats]
    """Gold and predicted labels -> (rows, terms)."""
    from_sums: Callable[[Floats], Floats]
    """(..., terms) -> (...); NaN where the metric is undefined."""

    def __call__(self, gold: Labels, predicted: Labels) -> float:
        return float(self.from_sums(self.row_terms(gold, predicted).sum(axis=0)))


def score(metric: MetricName, examples: Examples, predictions: Predictions) -> float:
    return METRICS[metric](examples.gold, examples.decode(predictions))


def weighted_scores(
    metric: MetricName, examples: Examples, predictions: Predictions, weights: Floats
) -> Floats:
    """The score under (resamples, rows) row weights. Spearman keeps the whole set's ranks."""
    chosen = METRICS[metric]
    return chosen.from_sums(weights @ chosen.row_terms(examples.gold, examples.decode(predictions)))


def bootstrap_weights(rows: int, resamples: int, seed: int) -> Floats:
    """How often each row is drawn in each resample. Share them to pair a comparison."""
    generator = np.random.default_rng(seed)
    return generator.multinomial(rows, np.full(rows, 1 / rows), resamples).astype(np.float64)


def _ratio(top: Floats, bottom: Floats) -> Floats:
    return np.asarray(top / np.where(bottom > 0, bottom, np.nan))


def _standardised(values: Labels) -> Floats:
    """Centred and scaled, which keeps the sums exact whatever the labels' units."""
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
    """For each class, the numerator and the denominator of its F1."""
    classes = np.array(sorted({*gold, *predicted}))
    is_gold, is_predicted = (np.array(each)[:, None] == classes for each in (gold, predicted))
    return np.hstack([2.0 * (is_gold & is_predicted), 1.0 * is_gold + is_predicted])


def _macro_f1(sums: Floats) -> Floats:
    top, bottom = np.split(sums, 2, axis=-1)
    return _ratio(np.nansum(_ratio(top, bottom), axis=-1), (bottom > 0).sum(axis=-1))


def spans(tags: Sequence[str]) -> set[tuple[int, int, str]]:
    """(start, end, type) of each BIO span. An `I-` with nothing to continue opens one."""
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


METRICS: dict[MetricName, Metric] = {
    "pearson": Metric("Pearson", _pearson_terms, _pearson),
    "spearman": Metric("Spearman", _spearman_terms, _pearson),
    "accuracy": Metric("Accuracy", _accuracy_terms, _quotient),
    "macro_f1": Metric("Macro F1", _class_terms, _macro_f1),
    "span_f1": Metric("Span F1", _span_terms, _quotient),
}
