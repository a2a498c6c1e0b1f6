"""The scores below which a trial's first folds show it to be hopeless."""

from collections.abc import Sequence

import numpy as np

from taskpick.search.runs.records import TrialRecord
from taskpick.search.sampling.evidence import running_means

_ENOUGH_TRIALS = 5
_DEVIATIONS = 3.0
_SMALLEST_MARGIN = 0.02


def pruning_bars(records: Sequence[TrialRecord]) -> tuple[float, ...]:
    """A bar for each fold but the last, well below where the better half of the trials stood.

    The margin is wide, because a pruned trial still uses its place and tells the model less.
    """
    means, scores = running_means(records)
    if len(scores) < _ENOUGH_TRIALS or means.shape[1] < 2:
        return ()
    better = scores >= np.median(scores)
    # How far a trial can still climb, on top of how much the better trials differ.
    climbs = (scores[:, None] - means).std(axis=0, ddof=1)
    margins = _DEVIATIONS * np.hypot(climbs, scores[better].std())
    bars = np.median(means[better], axis=0) - np.maximum(margins, _SMALLEST_MARGIN)
    return tuple(map(float, bars[:-1]))
