"""Says where a run stands: its trials, what is left of its budget, and its clock."""

import itertools
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Literal

from taskpick.search.planning.jobs import Job
from taskpick.search.sampling.domain import CostModel
from taskpick.search.sampling.evidence import Evidence, RecipeSpace
from taskpick.search.store.study import TrialRecord
from taskpick.spaces.recipe import Recipe
from taskpick.spaces.search_data import derive_seed
from taskpick.spaces.spec.model import Spec

Step = TrialRecord | Job | Literal["wait"]
"""A trial, work that is no trial, or "wait", which holds back every later phase."""
Phase = Callable[["RunState"], Iterator[Step]]
"""Yields what it wants done now, most wanted first. It is done when it yields nothing."""

_MOST_RECENT = 400
"""A proposal reads only this many trials, so that its cost stops growing. Findings read all."""
_MORE_TIME = 1.5
"""A trial that was too slow is tried again once it can have this many times its time."""
_MOST_CONFIRMATIONS = 35
"""Five seeds for each of four finalists and three baselines. More is better spent searching."""
_ENDING_SECONDS, _SECONDS_A_ROW = 12.0, 0.001
"""For the driver's work at the end, half before and half after the sealed rows are scored."""
_SECONDS_A_WORD = 0.0003
"""Choosing an ensemble of taggers decodes every scored word some fifty times."""
_LOADING_SECONDS = 0.5
"""For each encoder that a member has."""
_LIKELY_MEMBERS = 2
"""Besides each encoder's best trial, this many of the next best may well be shipped."""
_SHARE_FOR_MEMBERS, _SHARE_WITH_BASELINES = 0.4, 0.2
"""Beyond these shares of the budget, no time is kept for scoring one more."""
_GRACE = 0.03
"""The share of the budget by which a trial may run late, since stopping it loses all its work."""
_RECENT_TRIALS = 50


@dataclass
class RunState:
    """A run at the moment when a worker is free."""

    space: RecipeSpace
    records: Sequence[TrialRecord]
    """Every trial, in order."""
    seconds_left: float | None
    """For trials and jobs. `None` if the budget is not in minutes."""
    slots: int
    """How many run at once."""
    jobs: Mapping[str, Job] = field(default_factory=dict)
    """By name, the jobs that phases have asked for since the run last started."""
    owes_a_member: bool = False
    """Whether a trial must run whatever the budget, because none could be shipped."""

    @property
    def spec(self) -> Spec:
        return self.space.spec

    @cached_property
    def tuned(self) -> list[TrialRecord]:
        """The fine-tuned trials, which alone count for the sampler and the budget."""
        tuned = (each for each in self.records if each.recipe.traits.is_tuned)
        return [each for each in tuned if not may_fit_now(each, self.seconds_left)]

    @cached_property
    def evidence(self) -> Evidence:
        return Evidence(self.space, self.tuned)

    @cached_property
    def recent_evidence(self) -> Evidence:
        # The other strategies must see every trial, or they would try points again.
        if self.spec.search.strategy != "model" or len(self.tuned) <= _MOST_RECENT:
            return self.evidence
        return Evidence(self.space, self.tuned[-_MOST_RECENT:])

    @cached_property
    def budget(self) -> "Budget":
        return Budget(self.spec, self.tuned, self.seconds_left, self.slots)

    @cached_property
    def position(self) -> int:
        """The number that seeds the next trial. Quick trials have no say in it."""
        return sum(not each.is_quick for each in self.records)

    def search_trial(self, recipe: Recipe, seed: int | None = None) -> TrialRecord:
        if seed is None:
            seed = derive_seed(self.spec.search.seed, "trial", self.position)
        params = self.space.params(recipe)
        return TrialRecord(stage="search", recipe=recipe, seed=seed, params=params)

    def deadline(self, share: float) -> float | None:
        """Give the monotonic time at which this share of the time that is left will have passed."""
        return None if self.seconds_left is None else time.monotonic() + share * self.seconds_left

    def has_time_for(self, step: TrialRecord | Job) -> bool:
        """Say whether it would end in time. A run's first trial always does."""
        if self.seconds_left is None or self.owes_a_member:
            return True
        if isinstance(step, Job) or not step.recipe.traits.is_tuned:
            return self.seconds_left > 0 or not self.records
        point = self.recent_evidence.point(step.recipe)
        return not self.tuned or bool(self._costs.seconds(point[None])[0] < self.seconds_left)

    @cached_property
    def _costs(self) -> CostModel:
        return CostModel(self.space.domain, self.recent_evidence.history)


def may_fit_now(record: TrialRecord, seconds: float | None) -> bool:
    """Say whether a trial gave up under a budget that has since been raised to `seconds`."""
    if not record.was_too_slow:
        return False
    return seconds is None or seconds > _MORE_TIME * max(record.time_allowed or 0, 1)


class Budget:
    """Splits a budget of trials, of time or of both between searching and confirming."""

    def __init__(
        self, spec: Spec, tuned: Sequence[TrialRecord], seconds_left: float | None, slots: int
    ) -> None:
        self._search, self._slots = spec.search, slots
        self._seconds_left, self._tuned = seconds_left, tuned
        counted = [record for record in tuned if record.stage in ("search", "confirm")]
        self._confirmations = [record for record in counted if record.stage == "confirm"]
        latest = itertools.takewhile(lambda record: record.stage == "confirm", reversed(counted))
        self.confirming = list(latest)[::-1]
        """The confirmation trials since the last search trial."""
        tried = {record.recipe.encoder_label for record in tuned}
        self._has_untried_encoder = any(each.label not in tried for each in spec.encoders)
        trials = spec.search.trials
        self._trials_left = math.inf if trials is None else max(trials - len(counted), 0)
        self._typical_seconds = typical_seconds(tuned)

    def allows_search(self) -> bool:
        if self._search.trials is not None and self._trials_left <= self._kept_for_confirming():
            return False
        # An encoder's first trial gives the shipped model more than any confirmation would.
        if self._seconds_left is None or not self._tuned or self._has_untried_encoder:
            return True
        if self.confirming:
            # Only a larger budget sends a run back to searching, not one quick trial.
            slack = max(3 * self._typical_seconds, 0.05 * self._total_seconds())
            return self._seconds_left > self._confirmation_seconds() + slack
        rounds = math.ceil(self._kept_for_confirming() / self._slots)
        reserve = min(self._confirmation_seconds(), rounds * self._typical_seconds)
        return self._seconds_left > reserve + self._typical_seconds

    def confirmations_left(self) -> int:
        left = min(self._kept_for_confirming(), self._trials_left)
        if self._seconds_left is not None:
            seconds = min(self._confirmation_seconds(), self._seconds_left)
            left = min(left, self._trials_in(seconds))
        return int(left)

    def has_time_to_spare(self) -> bool:
        """Say whether only the clock stands in the way of more trials."""
        return self._seconds_left is not None and self._trials_left > 0

    def may_confirm(self) -> bool:
        return self._kept_for_confirming() > 0 and self._search.confirm > 0

    def trials_left(self) -> int:
        if self._seconds_left is None:
            return int(self._trials_left)
        if not self._typical_seconds:
            return self._slots if math.isinf(self._trials_left) else int(self._trials_left)
        return int(min(self._trials_left, self._trials_in(self._seconds_left)))

    def _kept_for_confirming(self) -> int:
        """Count the confirmation trials that may still come, if there is time for them."""
        left, trials = _MOST_CONFIRMATIONS - len(self.confirming), self._search.trials
        if trials is not None:
            left = min(left, int(self._search.confirm * trials) - len(self._confirmations))
        return max(left, 0)

    def _total_seconds(self) -> float:
        spent = max((record.run_seconds for record in self._tuned), default=0.0)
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


def typical_seconds(records: Sequence[TrialRecord]) -> float:
    """Give the mean time of the latest fine-tuned trials, or 0 if none has ended.

    Quick learners, and trials that gave up at once, say nothing of how long the others take.
    """
    tuned = [each for each in records if each.recipe.traits.is_tuned and not each.was_too_slow]
    complete = [each.seconds for each in tuned if each.status == "complete"]
    ended = [each.seconds for each in tuned if each.status != "running"]
    return fmean((complete or ended)[-_RECENT_TRIALS:]) if ended else 0.0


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
    rows: int = 0
    """How many are scored or sealed."""
    tagged_words: int = 0
    """How many are scored."""

    def __post_init__(self) -> None:
        self._reporting = (_ENDING_SECONDS + _SECONDS_A_ROW * self.rows) / 2
        self._shipping = self._reporting + _SECONDS_A_WORD * self.tagged_words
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
        ending = self._shipping + self._scoring_seconds() + self._reporting
        return self._budget - ending - self.spent

    @property
    def is_overdue(self) -> bool:
        """Tell whether the work that is still running has to be stopped."""
        return (self.left_for_trials or 0) < -_GRACE * self._budget

    @property
    def scoring_deadline(self) -> float | None:
        """Give the monotonic time at which baselines that are not yet scored are given up."""
        return self.minutes and self._origin + self._budget - self._reporting

    def too_slow_to_ship(self) -> set[int]:
        """Name the trials with weights that the time left could not score, after better ones."""
        left = (1 + _GRACE) * self._budget - self._shipping - self._reporting - self.spent
        left = max(left, _GRACE * self._budget)
        members, slow = self._most_wanted(), []
        for member in members:
            if self.test_seconds(member) / self.slots <= left:
                left -= self.test_seconds(member) / self.slots
            else:
                slow.append(member.number)
        # Something has to be shipped, however late.
        return set(slow[1:] if len(slow) == len(members) else slow)

    def test_seconds(self, record: TrialRecord) -> float:
        """Estimate how long one worker would take over the sealed rows with a trial's member."""
        models = 1 if record.recipe.ships_one_model else len(record.fold_scores)
        loading = _LOADING_SECONDS * len(record.model_names)
        return models * (loading + record.scoring_seconds * self.test_load)

    def _scoring_seconds(self) -> float:
        """Estimate how long the workers will take over the sealed rows."""
        members = self._most_wanted()
        likely = members[: len({each.recipe.encoder_label for each in members}) + _LIKELY_MEMBERS]
        wanted = [(self.test_seconds(each), _SHARE_FOR_MEMBERS) for each in likely]
        if members and members[0].recipe.traits.is_tuned:
            # Its baselines are the same recipe without sources, and the untrained encoder.
            best, plain = members[0], members[0].recipe.without_sources()
            if all(each.recipe != plain for each in likely):
                training = 0 if any(each.recipe == plain for each in members) else best.seconds
                wanted.append((self.test_seconds(best) + training, _SHARE_WITH_BASELINES))
            wanted.append((self.test_seconds(best) + best.scoring_seconds, _SHARE_WITH_BASELINES))
        total = 0.0
        for seconds, share in wanted:
            if not total or total + seconds / self.slots <= share * self._budget:
                total += seconds / self.slots
        return total

    def _most_wanted(self) -> list[TrialRecord]:
        """List the trials that could be shipped: each encoder's best, and then the rest."""
        members = self.members()
        ranked = sorted(members, key=lambda each: -(each.score or 0))
        bests = {each.recipe.encoder_label: each.number for each in reversed(ranked)}
        ranked.sort(key=lambda each: (each.is_outgrown(members), each.number not in bests.values()))
        return ranked
