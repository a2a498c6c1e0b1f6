"""Keeps a run's own time, and splits its budget between search, confirmation and the ending."""

import itertools
import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from taskpick.search.planning.stopping import was_too_slow
from taskpick.search.store.study import TrialRecord
from taskpick.spaces.spec.model import Spec

_SHIPPING_SECONDS, _REPORT_SECONDS = 6.0, 6.0
"""For the work of the ending before and after the sealed rows are scored."""
_LOADING_SECONDS = 0.3
"""For each model that a member has."""
_LIKELY_MEMBERS = 3
"""Besides each encoder's best trial, this many of the best may well be shipped."""
_SHARE_FOR_MEMBERS, _SHARE_WITH_BASELINES = 0.4, 0.2
"""Beyond these shares of the budget, no time is kept for scoring one more."""
_GRACE = 0.03
"""The share of the budget by which a trial may run late, since stopping it loses all its work."""
_MOST_CONFIRMATIONS = 35
"""Five seeds for each of four finalists and three baselines. More is better spent searching."""


@dataclass
class RunClock:
    """Measures a run's own time, which stands still between one start and the next."""

    started: float
    """The monotonic time at which this start of the run began."""
    minutes: float | None
    spent_before: float = 0.0
    test_load: float = 0.0
    """The length of the sealed texts, over that of the scored ones."""
    members: Callable[[], Sequence[TrialRecord]] = tuple
    """Gives the trials that could be shipped by now."""
    slots: int = 1

    def __post_init__(self) -> None:
        self._origin = self.started - self.spent_before
        self._budget = 60 * (self.minutes or math.inf)

    @property
    def spent(self) -> float:
        return time.monotonic() - self._origin

    @property
    def left_for_trials(self) -> float | None:
        """Give the seconds that remain once time is set aside for the end of the run."""
        if self.minutes is None:
            return None
        ending = _SHIPPING_SECONDS + self._scoring_seconds() + _REPORT_SECONDS
        return self._budget - ending - self.spent

    @property
    def is_overdue(self) -> bool:
        """Tell whether the trials that are still running have to be stopped."""
        return (self.left_for_trials or 0) < -_GRACE * self._budget

    @property
    def scoring_deadline(self) -> float | None:
        """Give the monotonic time at which baselines that are not yet scored are given up."""
        return self.minutes and self._origin + self._budget - _REPORT_SECONDS

    def too_slow_to_ship(self) -> set[int]:
        """Name the trials with weights that the time left could not score, after better ones."""
        members, loads = self._most_wanted(), [0.0] * self.slots
        left = (1 + _GRACE) * self._budget - _SHIPPING_SECONDS - _REPORT_SECONDS - self.spent
        left = max(left, _GRACE * self._budget)
        slow = [each for each in members if not _add(loads, self._test_seconds(each), left)]
        # Something has to be shipped, however late.
        return {each.number for each in slow[len(slow) == len(members) :]}

    def _scoring_seconds(self) -> float:
        """Estimate how long the workers will take over the sealed rows."""
        members, loads = self._most_wanted(), [0.0] * self.slots
        likely = len({each.recipe.encoder_label for each in members}) + _LIKELY_MEMBERS - 1
        for rank, member in enumerate(members[:likely]):
            limit = _SHARE_FOR_MEMBERS * self._budget if rank else math.inf
            _add(loads, self._test_seconds(member), limit)
        if best := next((each for each in members if each.recipe.learner != "linear"), None):
            plain = best.recipe.model_copy(update={"sources": (), "weights": {}})
            scoring, limit = self._test_seconds(best), _SHARE_WITH_BASELINES * self._budget
            if all(each.recipe != plain for each in members[:likely]):
                is_trained = any(each.recipe == plain for each in members)
                _add(loads, scoring + (0 if is_trained else best.seconds), limit)
            _add(loads, scoring + best.scoring_seconds, limit)  # The untrained encoder.
        return max(loads)

    def _most_wanted(self) -> list[TrialRecord]:
        """List the trials that could be shipped: each encoder's best, and then the rest."""
        ranked = sorted(self.members(), key=lambda each: -(each.score or 0))
        bests = {each.recipe.encoder_label: each.number for each in reversed(ranked)}
        return sorted(ranked, key=lambda each: each.number not in bests.values())

    def _test_seconds(self, record: TrialRecord) -> float:
        is_one = record.recipe.refit or record.recipe.learner == "linear"
        models = 1 if is_one else len(record.fold_scores)
        return models * (_LOADING_SECONDS + record.scoring_seconds * self.test_load)


def _add(loads: list[float], seconds: float, limit: float) -> bool:
    """Give work to the worker that has least, unless it would then end after `limit`."""
    least = loads.index(min(loads))
    if fits := loads[least] + seconds <= max(limit, *loads):
        loads[least] += seconds
    return fits


class Budget:
    """Says what a budget of trials, of time or of both still allows."""

    def __init__(
        self, spec: Spec, records: Sequence[TrialRecord], seconds_left: float | None, slots: int
    ) -> None:
        self._search, self._slots = spec.search, slots
        self._seconds_left = seconds_left
        self._records = records
        counted = [record for record in records if record.stage in ("search", "confirm")]
        self._confirmations = [record for record in counted if record.stage == "confirm"]
        latest = itertools.takewhile(lambda record: record.stage == "confirm", reversed(counted))
        self.confirming = [*latest][::-1]
        """The confirmation trials since the last search trial."""
        tried = {record.recipe.encoder_label for record in records}
        self._has_untried_encoder = any(each.label not in tried for each in spec.encoders)
        trials = spec.search.trials
        self._trials_left = math.inf if trials is None else max(trials - len(counted), 0)
        tuned = [r for r in records if r.recipe.learner != "linear" and not was_too_slow(r)]
        timed = [record.seconds for record in tuned if record.status == "complete"]
        timed = timed or [record.seconds for record in tuned if record.status != "running"]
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
