"""Which ensemble to ship. On a few hundred rows, the top score is mostly luck."""

from collections.abc import Mapping, Sequence

import numpy as np

from taskpick.search.ensembling.pool import Design, Pool
from taskpick.spaces.seeds import derive_seed
from taskpick.trainers.statistics.metrics import Floats, bootstrap_weights, weighted_scores

_MOST_LEADERS = 5
_ERRORS_TO_TRAIL = 2.0
"""A trial this many standard errors behind the best is no leader."""
_ERRORS_TO_LEAD = 1.0
"""A smaller lead over the plain mean is a tie."""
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

    def leaders(self, encoders: Mapping[int, str]) -> Design:
        """The plain mean of each encoder's best trials. `encoders` is by trial, best first.

        Encoders err in different ways, so a second one adds more than a second trial does.
        """
        first = Design((next(iter(encoders)),))

        def is_close(trial: int) -> bool:
            return self._lead(first, Design((trial,)), _ERRORS_TO_TRAIL) <= 0

        by_encoder: dict[str, list[int]] = {}
        for trial, encoder in encoders.items():
            by_encoder.setdefault(encoder, []).append(trial)
        bests: tuple[int, ...] = ()
        for best, *_ in by_encoder.values():
            if is_close(best) or self._is_ahead(Design((*bests, best)), Design(bests)):
                bests += (best,)
        places = _MOST_LEADERS // len(bests)
        further = (t for best in bests for t in by_encoder[encoders[best]][1:places] if is_close(t))
        limit = self._pool.settings.max_transformers
        return Design((*bests, *sorted(further, key=[*encoders].index))[:_MOST_LEADERS][:limit])

    def favourite(self, leaders: Design) -> Design:
        """`leaders` under the anchored ridge with all features, unless it ties with their mean.

        It is named before any score is seen, so it need not clear the challengers' bar.
        """
        groups = self._pool.usable_groups
        anchored = Design(leaders.trials, groups, "anchored_ridge")
        allowed = anchored.combiner in self._pool.settings.combiners
        useful = allowed and len(leaders.trials) + len(groups) > 1
        leads = useful and self._lead(anchored, leaders, _ERRORS_TO_LEAD) > 0
        return anchored if leads else leaders

    def choose(self, default: Design, challengers: Sequence[Design]) -> Design:
        """The challenger that is surest to beat `default`, or `default` if none is sure to."""
        ahead = [each for each in challengers if self._is_ahead(each, default)]
        return max([default, *ahead], key=lambda each: self._lead(each, default, _ERRORS_TO_WIN))

    def _is_ahead(self, design: Design, other: Design) -> bool:
        return self._pool.score(design) > self._pool.score(other)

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
