"""Which ensemble to ship. On a few hundred rows, the top score is mostly luck."""

from collections.abc import Sequence

import numpy as np

from taskpick.search.ensembling.pool import Design, Pool
from taskpick.spaces.seeds import derive_seed
from taskpick.trainers.statistics.metrics import Floats, bootstrap_weights, weighted_scores

_MOST_LEADERS = 5
_ERRORS_TO_TRAIL = 2.0
"""A trial this many standard errors behind the best is no leader."""
_ERRORS_TO_WIN = 3.0
"""Stricter, because the winner is the luckiest of some sixty challengers."""
_RESAMPLES = 400


class Judge:
    """Compares designs on the same resamples of the scored rows."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        seed = derive_seed(pool.seed, "ensemble resamples")
        self._weights = bootstrap_weights(len(pool.data.scored), _RESAMPLES, seed)
        self._resampled: dict[Design, Floats] = {}

    def leaders(self, ranked: Sequence[int]) -> Design:
        """The plain mean of the best trials, without any that clearly trails the first."""
        first = Design((ranked[0],))
        close = [
            trial for trial in ranked if self._lead(first, Design((trial,)), _ERRORS_TO_TRAIL) <= 0
        ]
        return Design(tuple(close[:_MOST_LEADERS][: self._pool.settings.max_transformers]))

    def choose(self, default: Design, challengers: Sequence[Design]) -> Design:
        """The challenger that is surest to beat `default`, or `default` if none is sure to."""
        ahead = [each for each in challengers if self._pool.score(each) > self._pool.score(default)]
        return max([default, *ahead], key=lambda each: self._lead(each, default, _ERRORS_TO_WIN))

    def _lead(self, design: Design, other: Design, errors: float) -> float:
        """The difference in score, less that many of its standard errors."""
        noise = float(np.std(self._scores(design) - self._scores(other)))
        return self._pool.score(design) - self._pool.score(other) - errors * noise

    def _scores(self, design: Design) -> Floats:
        if design not in self._resampled:
            data, predictions = self._pool.data, self._pool.cross_validate(design)
            scores = weighted_scores(data.metric, data.scored, predictions, self._weights)
            self._resampled[design] = np.nan_to_num(scores)
        return self._resampled[design]
