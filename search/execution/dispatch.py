"""Keeping the cluster full while nodes come and go, and watching the trials that are out."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from taskpick.search.execution import reasons
from taskpick.search.execution.coordinator import Coordinator
from taskpick.search.execution.placement import Demand, Node, Placement
from taskpick.search.execution.versions import Installation, mismatch
from taskpick.trainers.outcome import TrialOutcome

_NODE_CHECK_SECONDS = 2.0


@dataclass
class _Flight:
    demand: Demand
    since: float | None = None
    """When training began."""

    @property
    def seconds(self) -> float:
        return 0.0 if self.since is None else time.monotonic() - self.since


class Dispatcher:
    def __init__(
        self,
        coordinator: Coordinator,
        placement: Placement,
        nodes: Callable[[], Sequence[Node]],
        say: Callable[[str], None],
        on_training: Callable[[], None],
    ) -> None:
        self.placement = placement
        self._coordinator = coordinator
        self._nodes = nodes
        self._say = say
        self._on_training = on_training
        self._flights: dict[int, _Flight] = {}
        self._warned: set[str] = set()
        self._nodes_checked = time.monotonic()
        self._must_wait = False

    def next_config(self) -> dict[str, Any] | Literal["wait", "done"]:
        """Asked ten times a second, so the planner's "wait" holds until something changes."""
        self._follow_nodes()
        demands = (flight.demand for flight in self._flights.values())
        if self._must_wait or not self.placement.has_room(demands):
            return "wait"
        trial = self._coordinator.next_trial(self.placement.slots)
        if isinstance(trial, str):
            self._must_wait = bool(self._flights)
            # A trial that is still out may have to be sent again.
            return "wait" if self._flights else trial
        number, request = trial
        demand = self.placement.demand(request.recipe)
        self._flights[number] = _Flight(demand)
        return {"number": number, "request": request, "cpus": demand.cpus, "gpus": demand.gpus}

    def training(self, number: int, worker: Installation) -> None:
        self._flights[number].since = time.monotonic()
        if (warning := mismatch(worker)) and warning not in self._warned:
            self._warned.add(warning)
            self._say(f"Warning  {warning}")
        self._on_training()

    def ended(self, number: int, outcome: TrialOutcome) -> None:
        if self._land(number):
            self._coordinator.finish(number, outcome)

    def lost(self, number: int, report: str) -> None:
        if flight := self._land(number):
            reason = reasons.lost(report)
            if self._coordinator.retry(number, reason):
                self._say(f"Warning  trial {number} is tried again ({reason})")
            else:
                outcome = TrialOutcome("failed", reason=reason, seconds=flight.seconds)
                self._coordinator.finish(number, outcome)

    def fail_overdue(self) -> list[int]:
        """Record the trials that are past their time limit. The caller ends their workers."""
        limit = self.placement.settings.trial_minutes
        if limit is None:
            return []
        overdue = {n: f.seconds for n, f in self._flights.items() if f.seconds > limit * 60}
        for number, seconds in overdue.items():
            reason = reasons.too_slow(limit)
            self.ended(number, TrialOutcome("failed", reason=reason, seconds=seconds))
        return list(overdue)

    def _land(self, number: int) -> _Flight | None:
        """`None` for a trial that was given up as overdue."""
        self._must_wait = False
        return self._flights.pop(number, None)

    def _follow_nodes(self) -> None:
        if time.monotonic() - self._nodes_checked < _NODE_CHECK_SECONDS:
            return
        before, self.placement = self.placement, replace(self.placement, nodes=self._nodes())
        self._nodes_checked = time.monotonic()
        if str(self.placement) != str(before):
            self._must_wait = False
            self._say(f"Workers  {self.placement}")
