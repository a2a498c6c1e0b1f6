"""Says how much labelling a row should help: the nearer its prediction is to a tie, the more."""

import numpy as np

from taskpick.spaces.examples import Predictions


def doubt(chances: Predictions, *, exclusive: bool) -> float:
    """Rate one row's (points, classes) probabilities from 0 for sure to 1 for a tie."""
    if not exclusive:
        return float(np.mean(1 - np.abs(2 * chances - 1)))
    second, first = np.sort(chances, axis=1)[:, -2:].T
    return float(np.mean(1 - first + second))
