"""Which ensemble to ship. On a few hundred rows, the top score is mostly luck."""

from collections.abc import Sequence

import numpy as np

from taskpick.search.ensembling.pool import Design, Pool
from taskpick.spaces.seeds import derive_seed
from taskpick.trainers.statistics.metrics import bootstrap_weights, weighted_scores

MOST_LEADERS = 5
STANDARD_ERRORS = 2.0
"""By how many a lead must exceed zero to count."""
_RESAMPLES = 400


class Judge:
    """Compares designs on the same resamples of the scored rows."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        seed = derive_seed(pool.seed, "ensemble resamples")
        self._weights = bootstrap_weights(len(pool.data.scored), _RESAMPLES, seed)
        self._resampled: dict[Design, np.ndarray] = {}

    def leaders(self, ranked: Sequence[int]) -> Design:
        """The plain mean of the best trials, without any that clearly trails the first."""
        first = Design((ranked[0],))
        close = [trial for trial in ranked if self.sure_lead(first, Design((trial,))) <= 0]
        return Design(tuple(close[:MOST_LEADERS][: self._pool.settings.max_transformers]))

    def choose(self, default: Design, challengers: Sequence[Design]) -> Design:
        """The challenger that is surest to beat `default`, or `default` if none is sure to."""
        ahead = [each for each in challengers if self._pool.score(each) > self._pool.score(default)]
        return max([default, *ahead], key=lambda each: self.sure_lead(each, default))

    def sure_lead(self, design: Design, other: Design) -> float:
        """The difference in score, less its noise."""
        noise = float(np.std(self._scores(design) - self._scores(other)))
        return self._pool.score(design) - self._pool.score(other) - STANDARD_ERRORS * noise

    def _scores(self, design: Design) -> np.ndarray:
        if design not in self._resampled:
            data, predictions = self._pool.data, self._pool.cross_validate(design)
            scores = weighted_scores(data.metric, data.scored, predictions, self._weights)
            self._resampled[design] = np.nan_to_num(scores)
        return self._resampled[design]
