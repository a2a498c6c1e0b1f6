"""A run's own time, which stands still between one start and the next."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from taskpick.search.runs.records import TrialRecord


@dataclass(frozen=True)
class RunClock:
    origin: float
    """The monotonic time at which the run would have begun, had it never been stopped."""
    minutes: float | None

    @classmethod
    def resumed(
        cls, started: float, records: Sequence[TrialRecord], minutes: float | None
    ) -> "RunClock":
        return cls(started - max((record.run_seconds for record in records), default=0), minutes)

    @property
    def spent(self) -> float:
        return time.monotonic() - self.origin

    @property
    def left_for_trials(self) -> float | None:
        """What remains of the budget once time is set aside for the ensemble, export and test."""
        if self.minutes is None:
            return None
        budget = self.minutes * 60
        return budget - min(0.4 * budget, 25 + 0.06 * budget) - self.spent
