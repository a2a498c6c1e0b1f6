"""Keeps the driver's side of the trials: it asks the planner, and stores each outcome."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Literal

from taskpick.search.execution.reasons import NODE_DIED
from taskpick.search.planning.budget import RunClock
from taskpick.search.planning.planner import Planner
from taskpick.search.store.folder import RunFolder
from taskpick.search.store.study import Study, TrialRecord
from taskpick.search.store.weights import WeightShelf
from taskpick.spaces.errors import RunError
from taskpick.trainers.learners.outcome import TrialOutcome, TrialRequest

_EARLY_FAILURES = 3
_MOST_RETRIES = 1
"""A trial that ends its worker twice is itself the cause."""
_MOST_RETRIES_FOR_NODES = 4
_RECORDED = (
    "status",
    "score",
    "fold_scores",
    "reason",
    "losses",
    "seconds",
    "step_seconds",
    "scoring_seconds",
    "device",
)

Listener = Callable[[TrialRecord], None]
"""Told of a trial when it starts and when it ends."""


class Coordinator:
    """Hands out trials, each of which is in the study before a worker hears of it."""

    def __init__(
        self, planner: Planner, study: Study, folder: RunFolder, clock: RunClock, shelf: WeightShelf
    ) -> None:
        self.listeners: list[Listener] = []
        self._study = study
        self._folder = folder
        self._clock = clock
        self._planner = planner
        self._distributions = planner.space.distributions
        self._shelf = shelf
        self._interrupted = [record for record in study.records if record.status == "running"]
        self._retries: Counter[tuple[int, bool]] = Counter()

    def has_work(self) -> bool:
        if self._interrupted:
            return True
        return self._planner.next(self._study.records, self._clock.left_for_trials, 1) != "done"

    def expected_trials(self, slots: int) -> int:
        left = self._clock.left_for_trials
        return self._planner.expected_trials(self._study.records, left, slots)

    def next_trial(self, slots: int) -> tuple[int, TrialRequest] | Literal["wait", "done"]:
        records = self._study.records
        if self._interrupted:
            record = self._interrupted.pop(0)
        else:
            plan = self._planner.next(records, self._clock.left_for_trials, slots)
            if isinstance(plan, str):
                return plan
            record = self._study.start(plan, self._distributions, time.time())
        self._tell(record)
        keep_above = self._shelf.score_to_beat(record, records)
        return record.number, TrialRequest(
            record.recipe, record.seed, record.prune_below, keep_above
        )

    def retry(self, number: int, reason: str) -> bool:
        """Queue a trial whose worker was lost, unless that has happened to it too often."""
        with_node = reason.startswith(NODE_DIED)
        self._retries[number, with_node] += 1
        most = _MOST_RETRIES_FOR_NODES if with_node else _MOST_RETRIES
        if self._retries[number, with_node] > most:
            return False
        self._interrupted.append(self._study.records[number])
        return True

    def finish(self, number: int, outcome: TrialOutcome) -> None:
        # Files come first, so that a trial which the study calls complete always has them.
        if outcome.predictions is not None:
            self._folder.save_predictions(number, outcome.predictions)
        if outcome.member_files is not None:
            self._shelf.store(number, outcome.member_files)
        results = {name: getattr(outcome, name) for name in _RECORDED}
        record = TrialRecord.model_validate(
            dict(self._study.records[number]) | results | {"run_seconds": self._clock.spent}
        )
        self._study.finish(record)
        self._shelf.evict(self._study.records)
        self._tell(record)
        _stop_if_all_fail_alike(self._study.records)

    def _tell(self, record: TrialRecord) -> None:
        for listener in self.listeners:
            listener(record)


def _stop_if_all_fail_alike(records: Sequence[TrialRecord]) -> None:
    finished = [record for record in records if record.status != "running"]
    if len(finished) < _EARLY_FAILURES or any(record.status != "failed" for record in finished):
        return
    causes = {record.cause for record in finished}
    # A collapse is bad luck with one recipe, not a fault that every trial will meet.
    if len(causes) == 1 and causes != {"collapsed"}:
        raise RunError(f"the first {len(finished)} trials all failed: {finished[-1].reason}")
