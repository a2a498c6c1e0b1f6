"""A score on a finite set, with how far other rows could have moved it."""

import numpy as np
from pydantic import BaseModel

from taskpick.spaces.kinds import MetricName
from taskpick.trainers.statistics.metrics import METRICS, Floats, Labels, bootstrap_weights

_RESAMPLES = 2000
_WEIGHTS_AT_ONCE = 4_000_000


class Score(BaseModel):
    """A metric and its 95% bootstrap interval. `None` where it is undefined or has no labels."""

    score: float | None = None
    low: float | None = None
    high: float | None = None
    n: int


def score_labels(metric: MetricName, gold: Labels, predicted: Labels) -> Score:
    value = METRICS[metric](gold, predicted)
    if not np.isfinite(value):
        return Score(n=len(gold))
    low, high = np.nanpercentile(resampled_scores(metric, gold, predicted), [2.5, 97.5])
    return Score(score=value, low=low, high=high, n=len(gold))


def resampled_scores(metric: MetricName, gold: Labels, predicted: Labels) -> Floats:
    """The metric on bootstrap resamples, which are the same for any predictions of these rows."""
    terms = METRICS[metric].row_terms(gold, predicted)
    block = max(1, _WEIGHTS_AT_ONCE // len(gold))
    sums = [
        bootstrap_weights(len(gold), min(block, _RESAMPLES - start), seed=start) @ terms
        for start in range(0, _RESAMPLES, block)
    ]
    return METRICS[metric].from_sums(np.vstack(sums))
