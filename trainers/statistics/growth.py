"""Extends a measured learning curve to more rows.

The shortfall from a perfect score is taken to fall as a power of the rows, `1 - score = a / n**b`,
which is the usual form of a learning curve. `b` is the least-squares slope on log scales. A few
noisy points cannot also settle a ceiling below 1, so a forecast is good for a few doublings only.
"""

import numpy as np

from taskpick.trainers.labels.label_type import Floats

_LEAST_SHORTFALL = 1e-3


def decay(rows: Floats, scores: Floats) -> Floats:
    """Fit `b` to each of (..., sizes) scores. Larger sizes weigh more, being nearer and surer."""
    weights = rows / rows.sum()
    steps = np.log(rows) - weights @ np.log(rows)
    return np.asarray(-_log_shortfall(scores) @ (weights * steps) / (weights @ steps**2))


def extend(rows: Floats, scores: Floats, wanted: float) -> Floats:
    """Forecast the score at `wanted` rows, going on from the last of (..., sizes) scores."""
    return np.asarray(1 - (1 - scores[..., -1]) * (wanted / rows[-1]) ** -decay(rows, scores))


def rows_to_reach(rows: Floats, scores: Floats, goal: Floats, most: float) -> Floats:
    """Find the rows, from 0 to `most`, at which each curve of (..., sizes) scores meets `goal`."""
    gap = _log_shortfall(scores[..., -1]) - _log_shortfall(goal)
    # A curve that does not rise never meets a higher goal, and meets a lower one with no rows.
    growth = gap / decay(rows, scores).clip(min=1e-9)
    return np.asarray(rows[-1] * np.exp(growth.clip(max=np.log(most / rows[-1]))))


def _log_shortfall(scores: Floats) -> Floats:
    return np.asarray(np.log((1 - scores).clip(min=_LEAST_SHORTFALL)))
