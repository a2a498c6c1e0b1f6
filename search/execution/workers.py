"""Runs trials and jobs on a cluster's workers, and keeps them busy while nodes come and go."""

import itertools
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, Self, TypeVar

from taskpick.search import console
from taskpick.search.execution import orders, reasons
from taskpick.search.execution.cluster import Cluster
from taskpick.search.execution.nodes import mismatch
from taskpick.search.execution.orders import Call, EngineMaker, Order
from taskpick.search.execution.placement import Placement, has_gpu, may_use_gpus, place
from taskpick.search.execution.reasons import Failure
from taskpick.search.execution.shipping import Folder, Shipment, Shipper
from taskpick.spaces.recipe import Recipe
from taskpick.spaces.search_data import SearchData
from taskpick.spaces.spec.encoders import Encoder
from taskpick.spaces.spec.model import Spec
from taskpick.trainers.learners.outcome import TrialOutcome, TrialRequest

if TYPE_CHECKING:
    from taskpick.search.execution.tuning import Pool

__all__ = ["Folder", "Job", "Workers"]

Result = TypeVar("Result")

_TICK_SECONDS = 0.2
_NODE_CHECK_SECONDS = 2.0
_MOST_RETRIES = 1
"""A job that ends its worker twice is itself the cause."""
_MOST_RETRIES_FOR_NODES = 4


@dataclass(frozen=True)
class Job:
    encoder: Encoder | Recipe | None
    """Whose resources and checkpoints the job gets. `None` gives the first encoder's resources."""
    arguments: tuple[Any, ...] = ()
    """Each `Examples` in them reaches a node once, and each `Folder` arrives as a path."""


class Trials(Protocol):
    """Decides which trials run, and records them."""

    def next_trial(self, slots: int) -> tuple[int, TrialRequest] | Literal["wait", "done"]: ...

    def retry(self, number: int, reason: str) -> bool: ...

    def finish(self, number: int, outcome: TrialOutcome) -> None: ...


@dataclass
class _Flight:
    """An order that is out."""

    name: str
    label: str
    order: Order
    on_answer: Callable[["_Flight", Any], None]
    on_ready: Callable[[], None] | None = None
    minutes: float | None = None
    """The time limit, counted from when the worker is ready."""
    since: float | None = None

    @property
    def seconds(self) -> float:
        return 0.0 if self.since is None else time.monotonic() - self.since


class Workers:
    """The processes that train and predict for a run. They start on first use, and stay warm.

    `encoders` maps each checkpoint to its folder on this machine. Close this before the cluster.
    """

    def __init__(
        self,
        spec: Spec,
        cluster: Cluster,
        encoders: Mapping[str, Path],
        *,
        say: Callable[[str], None] = console.say,
        make_engine: EngineMaker = orders.make_engine,
    ) -> None:
        self._spec, self._cluster, self._encoders = spec, cluster, encoders
        self._say, self._make_engine = say, make_engine
        self._shipper = Shipper(encoders, shares_disk=cluster.is_private)
        self._pool: Pool | None = None
        self._flights: dict[int, _Flight] = {}
        self._tickets = itertools.count()
        self._warned: set[str] = set()
        self._nodes_checked = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        pool, self._pool = self._pool, None
        self._flights.clear()
        if pool:
            pool.close()

    @property
    def slots(self) -> int:
        """How many trials or jobs can run at once."""
        return self._placement.slots

    def warm_up(self, most: int | None = None) -> None:
        """Make workers start, and import torch, while the driver does something else."""
        for _ in range(min(self.slots, most or self.slots) - len(self._flights)):
            label, order = self._order(None, Call(orders.do_nothing), {})
            self._send(_Flight("a worker's start", label, order, lambda flight, answer: None))

    def run_trials(
        self,
        trials: Trials,
        data: SearchData | Callable[[Recipe], SearchData],
        on_training: Callable[[], None] | None = None,
    ) -> None:
        """Run trials until there are no more. `on_training` is called whenever one begins."""

        def record(number: int, flight: _Flight, answer: TrialOutcome | Failure) -> None:
            if isinstance(answer, Failure):
                if answer.kind in ("lost", "device") and trials.retry(number, answer.reason):
                    self._say(f"Warning  {flight.name} is tried again ({answer.reason})")
                    return
                answer = TrialOutcome("failed", reason=answer.reason, seconds=flight.seconds)
            if answer.warning:
                self._warn(answer.warning)
            trials.finish(number, answer)

        minutes = self._spec.resources.trial_minutes
        while True:
            while self._has_room():
                trial = trials.next_trial(self.slots)
                if isinstance(trial, str):
                    # A trial that is still out may have to be sent again.
                    if trial == "done" and not self._flights:
                        return
                    break
                number, request = trial
                call = orders.trial_call(request, _data_for(request.recipe, data))
                label, order = self._order(request.recipe, call, {})
                finish = partial(record, number)
                self._send(_Flight(f"trial {number}", label, order, finish, on_training, minutes))
            self._await_change()

    def run_jobs(self, function: Callable[..., Result], jobs: Iterable[Job]) -> Iterator[Result]:
        """Yield `function(engine, *job.arguments)` for each job, in order.

        Jobs are read as workers fall free. The first failure raises `InputError` or `RunError`.
        """
        answers: dict[int, Any] = {}
        losses: Counter[tuple[int, bool]] = Counter()
        folders: dict[Path, Shipment] = {}

        def record(position: int, flight: _Flight, answer: Any) -> None:
            if isinstance(answer, Failure) and answer.kind in ("lost", "device"):
                with_node = answer.reason.startswith(reasons.NODE_DIED)
                losses[position, with_node] += 1
                most = _MOST_RETRIES_FOR_NODES if with_node else _MOST_RETRIES
                if losses[position, with_node] <= most:
                    self._say(f"Warning  a job is tried again ({answer.reason})")
                    self._send(flight)
                    return
            answers[position] = answer

        remaining = iter(jobs)
        upcoming, sent, given = next(remaining, None), 0, 0
        try:
            while upcoming or given < sent:
                while upcoming and self._has_room():
                    call = Call(function, upcoming.arguments)
                    label, order = self._order(upcoming.encoder, call, folders)
                    self._send(_Flight("a job", label, order, partial(record, sent)))
                    upcoming, sent = next(remaining, None), sent + 1
                if given not in answers:
                    self._await_change()
                    continue
                answer, given = answers.pop(given), given + 1
                if isinstance(answer, Failure):
                    raise answer.as_error()
                yield answer
        finally:
            for ticket, flight in list(self._flights.items()):
                if getattr(flight.on_answer, "func", None) is record:
                    self._cancel(ticket)

    @cached_property
    def _placement(self) -> Placement:
        placement = place(self._spec, self._survey(), self._encoders)
        self._say(f"Workers  {placement}")
        return placement

    def _survey(self) -> list[Mapping[str, float]]:
        nodes = self._cluster.nodes(try_gpus=may_use_gpus(self._spec))
        for problem in self._cluster.unusable_gpus.values():
            self._warn(problem)
        return nodes

    def _has_room(self) -> bool:
        return self._placement.has_room(flight.order.demand for flight in self._flights.values())

    def _order(
        self, encoder: Encoder | Recipe | None, call: Call, folders: dict[Path, Shipment]
    ) -> tuple[str, Order]:
        if isinstance(encoder, Encoder):
            encoder = encoder.recipe((), {}, encoder.training)
        label = encoder.encoder_label if encoder else ""
        checkpoints = encoder.encoder_names if encoder else ()
        encoders = {name: self._shipper.encoder(name) for name in checkpoints}
        package = self._shipper.pack(call, folders)
        return label, Order(package, self._placement.demand(label), encoders, self._make_engine)

    def _send(self, flight: _Flight) -> None:
        if self._pool is None:
            # Imported late, because a run with nothing left to do should not wait for Tune.
            from taskpick.search.execution.tuning import Pool

            self._pool = Pool()
        demand = self._placement.demand(flight.label)
        if demand.gpus and has_gpu(self._placement.nodes):
            demand = replace(demand, avoid=tuple(sorted(self._cluster.unusable_gpus)))
        ticket, order = next(self._tickets), replace(flight.order, demand=demand)
        self._flights[ticket] = replace(flight, order=order, since=None)
        self._pool.submit(ticket, order)

    def _cancel(self, ticket: int) -> _Flight:
        if self._pool:
            self._pool.cancel(ticket)
        return self._flights.pop(ticket)

    def _await_change(self) -> None:
        """Return once an order has ended or the cluster has changed, or if nothing is out."""
        if not (self._pool and self._flights):
            time.sleep(_TICK_SECONDS)
        while self._pool and self._flights and not (self._end_overdue() or self._follow_nodes()):
            event = self._pool.next_event(_TICK_SECONDS)
            if event is None or event.ticket not in self._flights:
                continue
            if event.ready is None:
                self._land(self._flights.pop(event.ticket), event.answer)
                return
            flight = self._flights[event.ticket]
            flight.since = time.monotonic()
            if warning := mismatch(event.ready):
                self._warn(warning)
            if flight.on_ready:
                flight.on_ready()

    def _land(self, flight: _Flight, answer: Any) -> None:
        share = flight.order.demand.gpus
        if not (isinstance(answer, Failure) and answer.kind == "gpu memory" and 0 < share < 1):
            flight.on_answer(flight, answer)
            return
        placement = self._placement.with_more_than(share, flight.label)
        larger = placement.demand(flight.label).gpus
        self._say(
            f"Warning  {flight.name} ran out of memory, and is sent again with {larger:g} GPU"
        )
        self._adopt(placement)
        self._send(flight)

    def _end_overdue(self) -> bool:
        for ticket, flight in self._flights.items():
            if flight.minutes is not None and flight.seconds > flight.minutes * 60:
                flight.on_answer(self._cancel(ticket), reasons.too_slow(flight.minutes))
                return True
        return False

    def _follow_nodes(self) -> bool:
        if time.monotonic() - self._nodes_checked < _NODE_CHECK_SECONDS:
            return False
        self._nodes_checked = time.monotonic()
        return self._adopt(replace(self._placement, nodes=self._survey()))

    def _adopt(self, placement: Placement) -> bool:
        """Go on with this placement, and tell whether it differs from the last."""
        before, self._placement = self._placement, placement
        if changed := str(self._placement) != str(before):
            self._say(f"Workers  {self._placement}")
        return changed

    def _warn(self, warning: str) -> None:
        if warning not in self._warned:
            self._warned.add(warning)
            self._say(f"Warning  {warning}")


def _data_for(recipe: Recipe, data: SearchData | Callable[[Recipe], SearchData]) -> SearchData:
    """Return the data less the sources that the recipe does not use."""
    whole = data(recipe) if callable(data) else data
    return replace(whole, sources={name: whole.sources[name] for name in recipe.sources})
