"""Keeps a run's own time, and splits its budget between search and confirmation."""

import itertools
import math
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass

from taskpick.search.store.study import TrialRecord
from taskpick.spaces.spec.model import Spec

_MEMBERS_TESTED = 3
"""About six members and baselines are scored, two at a time."""
_ENDING_SECONDS = 12
"""For the ensemble search, the export and the report."""
_RECENT_TRIALS = 50
_MOST_CONFIRMATIONS = 35
"""Five seeds for each of four finalists and three baselines. More is better spent searching."""


@dataclass(frozen=True)
class RunClock:
    """Measures a run's own time, which stands still between one start and the next."""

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
        """Give the seconds that remain once time is set aside for the end of the run."""
        if self.minutes is None:
            return None
        budget = self.minutes * 60
        recent = [each for each in self.records[-_RECENT_TRIALS:] if each.score is not None]
        timed = [each.scoring_seconds for each in recent]
        testing = _MEMBERS_TESTED * self.test_load * sum(timed) / max(len(timed), 1)
        plain = [r.seconds for r in recent if not r.recipe.sources] or [r.seconds for r in recent]
        baseline = statistics.median(plain) if plain else 0.0
        return budget - min(0.4 * budget, _ENDING_SECONDS + testing + baseline) - self.spent


class Budget:
    """Says what a budget of trials, of time or of both still allows."""

    def __init__(
        self, spec: Spec, records: Sequence[TrialRecord], seconds_left: float | None, slots: int
    ) -> None:
        self._search, self._slots = spec.search, slots
        self._seconds_left = seconds_left
        self._records = records
        counted = [record for record in records if record.stage != "pin"]
        self._confirmations = [record for record in counted if record.stage == "confirm"]
        latest = itertools.takewhile(lambda record: record.stage == "confirm", reversed(counted))
        self.confirming = [*latest][::-1]
        """The confirmation trials since the last search trial."""
        tried = {record.recipe.encoder_label for record in records}
        self._has_untried_encoder = any(each.label not in tried for each in spec.encoders)
        trials = spec.search.trials
        self._trials_left = math.inf if trials is None else max(trials - len(counted), 0)
        timed = [record.seconds for record in records if record.status == "complete"]
        timed = timed or [record.seconds for record in records if record.status != "running"]
        self._typical_seconds = statistics.fmean(timed[-50:]) if timed else 0.0

    def fits(self, seconds: float) -> bool:
        """Say whether a trial of this length would end in time. A run's first trial always does."""
        return self._seconds_left is None or not self._records or seconds < self._seconds_left

    def allows_search(self) -> bool:
        if self._trials_left <= self._reserved_trials():
            return False
        # An encoder's first trial gives the shipped model more than any confirmation would.
        if self._seconds_left is None or not self._records or self._has_untried_encoder:
            return True
        if self.confirming:
            # Only a larger budget sends a run back to searching, not one quick trial.
            slack = max(3 * self._typical_seconds, 0.05 * self._total_seconds())
            return self._seconds_left > self._confirmation_seconds() + slack
        wanted = math.ceil(self._reserved_trials(or_else=math.inf) / self._slots)
        reserve = min(self._confirmation_seconds(), wanted * self._typical_seconds)
        return self._seconds_left > reserve + self._typical_seconds

    def confirmations_left(self) -> int:
        left = min(self._reserved_trials(or_else=math.inf), self._trials_left)
        if self._seconds_left is not None:
            seconds = min(self._confirmation_seconds(), self._seconds_left)
            left = min(left, self._trials_in(seconds))
        return int(left)

    def has_time_to_spare(self) -> bool:
        """Say whether only the clock stands in the way of more trials."""
        return self._seconds_left is not None and self._trials_left > 0

    def may_confirm(self) -> bool:
        return self._reserved_trials(or_else=math.inf) > 0 and self._search.confirm > 0

    def trials_left(self) -> int:
        if self._seconds_left is None:
            return int(self._trials_left)
        if not self._typical_seconds:
            return self._slots if math.isinf(self._trials_left) else int(self._trials_left)
        return int(min(self._trials_left, self._trials_in(self._seconds_left)))

    def _reserved_trials(self, or_else: float = 0) -> float:
        """Count the trials kept for confirmation; `or_else` if the budget is not in trials."""
        trials, share = self._search.trials, self._search.confirm
        left = or_else if trials is None else int(share * trials) - len(self._confirmations)
        return max(min(left, _MOST_CONFIRMATIONS - len(self.confirming)), 0)

    def _total_seconds(self) -> float:
        spent = max((record.run_seconds for record in self._records), default=0.0)
        return spent + max(self._seconds_left or 0.0, 0.0)

    def _confirmation_seconds(self) -> float:
        """Give what is left of confirmation's share of the time."""
        spent = sum(
            self._typical_seconds if record.status == "running" else record.seconds
            for record in self._confirmations
        )
        return max(self._search.confirm * self._total_seconds() - spent / self._slots, 0.0)

    def _trials_in(self, seconds: float) -> float:
        return max(seconds, 0) * self._slots / max(self._typical_seconds, 1e-6)
