"""Gives a score its 95% interval, and a predicted score its 90% one.

A percentile bootstrap knows only the errors that it saw, so near a perfect score it is too narrow,
and at one it has no width. A score's interval is therefore the bootstrap's, widened wherever a
formula reaches further: Wilson's for a metric from 0 to 1, and Fisher's for a correlation.
Where rows share units, the formula takes the number of rows that the resamples show them to be
worth, and the interval also allows for a share of units that is unlike any that was seen.
"""

import math

import numpy as np
from pydantic import BaseModel

from taskpick.spaces.examples import Examples, Predictions
from taskpick.spaces.kinds import MetricName
from taskpick.trainers.labels.label_type import Floats, Labels, Scorer
from taskpick.trainers.labels.table import METRICS
from taskpick.trainers.statistics.metrics import answers
from taskpick.trainers.statistics.units import Z_95, Units

PREDICTION_COVERAGE = 0.9

_RESAMPLES = 2000
_WEIGHTS_AT_ONCE = 4_000_000


class Score(BaseModel):
    """A metric and its 95% interval, which are `None` where it is undefined or has no labels."""

    score: float | None = None
    low: float | None = None
    high: float | None = None
    n: int
    units: int | None = None
    """How many independent units the rows form, if they are fewer than the rows."""


def score_predictions(metric: MetricName, examples: Examples, predictions: Predictions) -> Score:
    """Score a model's output by any metric. Unlabelled rows give a `Score` with only `n`."""
    if examples.labels is None:
        return Score(n=len(examples))
    predicted = answers(metric, examples, predictions)
    return score_labels(metric, examples.labels, predicted, Units.of(examples))


def score_labels(
    metric: MetricName, gold: Labels, predicted: Labels, units: Units | None = None
) -> Score:
    """Score `predicted`, which holds for each row what `metric` reads (see `answers`)."""
    chosen = METRICS[metric]
    rows = chosen.effective_rows(gold, predicted) if chosen.effective_rows else None
    return with_interval(chosen.scorer(gold, predicted), units or Units(range(len(gold))), rows)


def share_of(hits: Floats, units: Units) -> Score:
    """Give the share of rows that hold 1 and not 0."""
    if not len(hits):
        return Score(n=0)
    if units.are_rows:
        share = float(hits.mean())
        low, high = _wilson(share, len(hits))
        return Score(score=share, low=min(low, share), high=max(high, share), n=len(hits))
    return with_interval(lambda weights: weights @ hits / weights.sum(axis=1), units, len(hits))


def with_interval(scorer: Scorer, units: Units, effective_rows: float | None) -> Score:
    """`effective_rows` is that of `Metric`, and `None` for a correlation."""
    count = len(units.numbers)
    value, grouped = float(scorer(np.ones((1, count)))[0]), None if units.are_rows else len(units)
    if not math.isfinite(value):
        return Score(n=count, units=grouped)
    floor, rows = (-1, count) if effective_rows is None else (0, effective_rows)
    draws = stretched(resampled(scorer, units), value, units)
    ends = [value, *np.percentile(draws, [2.5, 97.5])]
    if grouped:
        # Predictions for an unseen unit may all be wrong, or unrelated to its labels.
        unseen = unseen_share(units.effective * min(rows / count, 1))
        ends += [value * (1 - unseen), value + unseen * (1 - value)]
        one_row = (1 - value**2) ** 2 if effective_rows is None else value * (1 - value)
        rows = min(rows, one_row / draws.var()) if min(one_row, draws.var()) > 1e-18 else rows
    ends += _fisher(value, rows) if effective_rows is None else _wilson(value, rows)
    low, high = (floor, 1) if len(units) == 1 else (max(min(ends), floor), min(max(ends), 1))
    return Score(score=value, low=min(low, value), high=max(high, value), n=count, units=grouped)


def resampled_scores(
    metric: MetricName, gold: Labels, predicted: Labels, units: Units | None = None
) -> Floats:
    return resampled(METRICS[metric].scorer(gold, predicted), units or Units(range(len(gold))))


def resampled(scorer: Scorer, units: Units) -> Floats:
    """Score bootstrap resamples, which are the same for any predictions of these rows."""
    block = max(1, _WEIGHTS_AT_ONCE // len(units.numbers))
    return np.concatenate(
        [
            scorer(units.resample(min(block, _RESAMPLES - start), seed=start))
            for start in range(0, _RESAMPLES, block)
        ]
    )


def stretched(draws: Floats, value: float, units: Units) -> Floats:
    """Keep the draws that are defined, and move them away from `value` as few units require."""
    return value + units.stretch * (draws[np.isfinite(draws)] - value)


def unseen_share(rows: float) -> float:
    """Give the largest share of all rows that a sample of `rows` may well hold none of."""
    return Z_95**2 / (rows + Z_95**2)


def _wilson(share: float, rows: float) -> tuple[float, float]:
    pull = unseen_share(rows)
    centre = share + pull * (0.5 - share)
    reach = math.sqrt(pull * (1 - pull) * max(share * (1 - share), 0) + pull**2 / 4)
    return max(centre - reach, 0), min(centre + reach, 1)


def _fisher(correlation: float, rows: float) -> tuple[float, float]:
    """Give Fisher's interval, and allow for an unseen share of rows with unrelated predictions."""
    if rows <= 3:
        return -1, 1
    step, surest = math.tanh(Z_95 / math.sqrt(rows - 3)), 1 - unseen_share(rows)
    low, high = ((correlation + each) / (1 + correlation * each) for each in (-step, step))
    return min(low, surest), max(high, -surest)


def error_bound(examples: Examples, predictions: Predictions) -> float | None:
    """Give the conformal bound that a new row's absolute error stays within 90% of the time.

    `predictions` must have been made without sight of their rows' labels. The bound is in the
    labels' units. Each patient or other unit weighs the same, and the new row's is one more, whose
    errors could be any. So there is no bound for fewer than nine units, nor for classes and tags.
    """
    if not examples.form.is_score:
        return None
    units, errors = Units.of(examples), np.abs(np.array(examples.gold) - predictions)
    order = np.argsort(errors)
    covered = np.cumsum(1 / units.sizes[units.numbers[order]]) / (len(units) + 1)
    rank = np.searchsorted(covered, PREDICTION_COVERAGE - 1e-9)
    return float(errors[order[rank]]) if rank < len(order) else None
