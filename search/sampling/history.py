"""Trials as arrays: all that a strategy or the score model sees."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from taskpick.search.sampling.axes import Floats
from taskpick.search.sampling.domain import Flags


@dataclass(frozen=True)
class History:
    points: Floats
    scores: Floats
    """Higher is better. NaN for a trial that failed or is running."""
    weights: Floats
    """1 for a complete trial, and less for a pruned one, whose score is a guess."""
    running: Flags
    seconds: Floats
    """NaN unless the trial is complete."""

    def __len__(self) -> int:
        return len(self.points)

    @cached_property
    def scored(self) -> Flags:
        return np.isfinite(self.scores)

    @cached_property
    def failed(self) -> Flags:
        return ~self.scored & ~self.running

    def repeats(self, points: Floats) -> Floats:
        """How often each point has been tried."""
        return np.array([self._counts.get(key, 0) for key in _keys(points)], dtype=np.float64)

    @cached_property
    def _counts(self) -> Counter[bytes]:
        return Counter(_keys(self.points))


def _keys(points: Floats) -> list[bytes]:
    """Rounded, because a number changes slightly on its way through a parameter."""
    whole = np.ascontiguousarray(np.rint(points * 10_000), dtype=np.int32)
    return list(whole.view(f"V{4 * points.shape[1]}").ravel().tolist())
