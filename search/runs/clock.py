"""A run's own time, which stands still between one start and the next."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from taskpick.search.runs.records import TrialRecord

_MEMBERS_TESTED = 3
"""About six members and baselines are scored, by a driver with twice a trial's cores."""
_RECENT_TRIALS = 50


@dataclass(frozen=True)
class RunClock:
    origin: float
    """The monotonic time at which the run would have begun, had it never been stopped."""
    minutes: float | None
    records: Sequence[TrialRecord] = ()
    """The study's own list, which grows."""
    test_load: float = 0.0
    """The work of a member on the sealed rows, over that of its trial on the scored rows."""

    @classmethod
    def resumed(
        cls, started: float, records: Sequence[TrialRecord], minutes: float | None, test_load: float
    ) -> "RunClock":
        spent = max((record.run_seconds for record in records), default=0)
        return cls(started - spent, minutes, records, test_load)

    @property
    def spent(self) -> float:
        return time.monotonic() - self.origin

    @property
    def left_for_trials(self) -> float | None:
        """What remains of the budget once time is set aside for the ensemble, export and test."""
        if self.minutes is None:
            return None
        budget = self.minutes * 60
        timed = [r.scoring_seconds for r in self.records[-_RECENT_TRIALS:] if r.score is not None]
        testing = _MEMBERS_TESTED * self.test_load * sum(timed) / max(len(timed), 1)
        return budget - min(0.4 * budget, 25 + max(0.06 * budget, testing)) - self.spent
