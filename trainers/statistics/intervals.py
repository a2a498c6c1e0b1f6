"""Gives a score its 95% interval, and a predicted score its 90% one.

A percentile bootstrap knows only the errors that it saw, so near a perfect score it is too narrow,
and at one it has no width. A score's interval is therefore the bootstrap's, widened wherever a
formula reaches further: Wilson's for a metric from 0 to 1, and Fisher's for a correlation.
"""

import math

import numpy as np
from pydantic import BaseModel

from taskpick.spaces.examples import Examples, Predictions
from taskpick.spaces.kinds import MetricName
from taskpick.trainers.labels.label_type import Floats, Labels
from taskpick.trainers.labels.table import METRICS
from taskpick.trainers.statistics.metrics import answers, bootstrap_weights

PREDICTION_COVERAGE = 0.9

_RESAMPLES = 2000
_WEIGHTS_AT_ONCE = 4_000_000
_Z = 1.959964


class Score(BaseModel):
    """A metric and its 95% interval, which are `None` where it is undefined or has no labels."""

    score: float | None = None
    low: float | None = None
    high: float | None = None
    n: int


def score_predictions(metric: MetricName, examples: Examples, predictions: Predictions) -> Score:
    """Score a model's output by any metric. Unlabelled rows give a `Score` with only `n`."""
    if examples.labels is None:
        return Score(n=len(examples))
    return score_labels(metric, examples.labels, answers(metric, examples, predictions))


def score_labels(metric: MetricName, gold: Labels, predicted: Labels) -> Score:
    """Score `predicted`, which holds for each row what `metric` reads (see `answers`)."""
    chosen = METRICS[metric]
    value = chosen(gold, predicted)
    if not np.isfinite(value):
        return Score(n=len(gold))
    low, high = np.nanpercentile(resampled_scores(metric, gold, predicted), [2.5, 97.5])
    if chosen.effective_rows is None:
        least, most = _fisher(value, len(gold))
    else:
        least, most = _wilson(value, chosen.effective_rows(gold, predicted))
    return Score(score=value, low=min(low, least, value), high=max(high, most, value), n=len(gold))


def resampled_scores(metric: MetricName, gold: Labels, predicted: Labels) -> Floats:
    """Score bootstrap resamples, which are the same for any predictions of these rows."""
    scorer = METRICS[metric].scorer(gold, predicted)
    block = max(1, _WEIGHTS_AT_ONCE // len(gold))
    return np.concatenate(
        [
            scorer(bootstrap_weights(len(gold), min(block, _RESAMPLES - start), seed=start))
            for start in range(0, _RESAMPLES, block)
        ]
    )


def unseen_share(rows: float) -> float:
    """Give the largest share of all rows that a sample of `rows` may well hold none of."""
    return _Z**2 / (rows + _Z**2)


def _wilson(share: float, rows: float) -> tuple[float, float]:
    pull = unseen_share(rows)
    centre = share + pull * (0.5 - share)
    reach = math.sqrt(pull * (1 - pull) * max(share * (1 - share), 0) + pull**2 / 4)
    return max(centre - reach, 0), min(centre + reach, 1)


def _fisher(correlation: float, rows: int) -> tuple[float, float]:
    """Give Fisher's interval, and allow for an unseen share of rows with unrelated predictions."""
    if rows <= 3:
        return -1, 1
    step, surest = math.tanh(_Z / math.sqrt(rows - 3)), 1 - unseen_share(rows)
    low, high = ((correlation + each) / (1 + correlation * each) for each in (-step, step))
    return min(low, surest), max(high, -surest)


def error_bound(examples: Examples, predictions: Predictions) -> float | None:
    """Give the conformal bound that a new row's absolute error stays within 90% of the time.

    `predictions` must have been made without sight of their rows' labels. The bound is in the
    labels' units. It is `None` for classes and tags, and for fewer than nine rows.
    """
    rank = math.ceil(round((len(examples) + 1) * PREDICTION_COVERAGE, 9))
    if not examples.form.is_score or rank > len(examples):
        return None
    return float(np.sort(np.abs(np.array(examples.gold) - predictions))[rank - 1])
