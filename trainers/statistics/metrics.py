"""Scores predictions by a metric's name, on the rows as they are or on resamples of them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from taskpick.spaces.examples import Examples, Predictions
from taskpick.spaces.kinds import MetricName
from taskpick.trainers.labels.label_type import Floats, Labels
from taskpick.trainers.labels.table import METRICS, decode


def answers(metric: MetricName, examples: Examples, predictions: Predictions) -> list[Any]:
    """Return what `metric` reads for each row: a label, or a dict from class to probability."""
    if METRICS[metric].reads_probabilities:
        return by_class(examples.classes, predictions)
    return decode(examples, predictions)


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
