"""Runs orders as the trials of one Ray Tune experiment, which lasts for the whole run.

Tune runs in a thread of its own, and talks to the driver through two queues. It keeps nothing that
matters: every start is a new experiment in a temporary folder, and the study says what is left to
do. `OptunaSearch` is not used because it cannot resume after a kill.

Tune ends an actor as soon as no trial waits for it, and a new one needs seconds for its imports.
So a trial that has answered is parked, still running as far as Tune knows, and is stopped only
when the next order is there to take over its actor.
"""

import os
import queue
import tempfile
import threading
import time
import warnings
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from taskpick.search.execution import reasons
from taskpick.search.execution.nodes import Installation
from taskpick.search.execution.orders import Order
from taskpick.search.execution.private import actor_of, release_workers
from taskpick.search.execution.worker import Worker
from taskpick.spaces.errors import RunError

_TUNE_SETTINGS = {
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1e9",
    # The driver sets the limit, because Tune's own cannot follow the cluster's size.
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",
    "TUNE_RESULT_BUFFER_LENGTH": "1",
}
_REPLY_SECONDS = 0.25
"""How long Tune waits, after an answer, for the order that follows it."""
_YIELD_SECONDS = 1.0
"""How long a parked worker waits for a new order before it makes way for an older one."""
_IDLE_SECONDS = 120.0
"""After this long a parked worker is ended, so that its node can serve others or be scaled away."""
_CLOSE_SECONDS = 5.0


@dataclass(frozen=True)
class Event:
    """Tells that a worker is ready for an order, or gives its answer, which may be a `Failure`."""

    ticket: int
    ready: Installation | None = None
    answer: Any = None


class Pool:
    """The driver's side of the experiment."""

    def __init__(self) -> None:
        self._desk = _Desk()
        self._thread = threading.Thread(target=self._run, name="tune", daemon=True)
        self._environment = {name: os.environ.get(name) for name in _TUNE_SETTINGS}
        os.environ.update(_TUNE_SETTINGS)
        self._thread.start()

    def submit(self, ticket: int, order: Order) -> None:
        self._desk.orders[ticket] = order
        self._desk.tickets.put(ticket)

    def next_event(self, seconds: float) -> Event | None:
        try:
            event = self._desk.events.get(timeout=seconds)
        except queue.Empty:
            return None
        if isinstance(event, BaseException):
            self._desk.events.put(event)
            raise RunError(f"Ray Tune stopped: {event.__cause__ or event}") from event
        return event

    def cancel(self, ticket: int) -> None:
        """End an order's worker from outside, because one that hangs may run no Python at all."""
        self._desk.orders.pop(ticket, None)
        if actor := self._desk.busy.pop(ticket, None):
            ray.kill(actor)

    def close(self) -> None:
        self._desk.closed = True
        self._desk.tickets.put(None)
        self._thread.join(_CLOSE_SECONDS)
        for name, value in self._environment.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    def _run(self) -> None:
        desk = self._desk
        warnings.filterwarnings("ignore", module=r"ray\.")
        with tempfile.TemporaryDirectory(prefix="taskpick-") as scratch:
            try:
                tune.Tuner(
                    tune.with_resources(Worker, _resources),
                    tune_config=tune.TuneConfig(
                        search_alg=_Orders(desk),
                        scheduler=_Parking(desk),
                        num_samples=-1,
                        reuse_actors=True,
                        trial_dirname_creator=lambda trial: str(trial.trial_id),
                    ),
                    run_config=tune.RunConfig(
                        name="trials",
                        storage_path=scratch,
                        verbose=0,
                        callbacks=[_Answers(desk)],
                        checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                    ),
                ).fit()
            except BaseException as error:
                desk.events.put(error)
            # Where the connection to Ray lives on, the next run would wait for these for ever.
            if desk.controller is not None and ray.is_initialized():
                release_workers(desk.controller)


def _resources(config: dict[str, Any]) -> tune.PlacementGroupFactory:
    bundle = {"CPU": config["cpus"], "GPU": config["gpus"]}
    if not config["avoid"]:
        return tune.PlacementGroupFactory([bundle])
    elsewhere = {"ray.io/node-id": f"!in({config['avoid']})"}
    return tune.PlacementGroupFactory([bundle], bundle_label_selector=[elsewhere])


class _Closed(BaseException):
    """Gets out of Tune, which would catch an `Exception` and wait for the running trials."""


class _Desk:
    """Holds what the driver, the searcher, the scheduler and the callback share."""

    def __init__(self) -> None:
        self.tickets: queue.SimpleQueue[int | None] = queue.SimpleQueue()
        self.events: queue.SimpleQueue[Event | BaseException] = queue.SimpleQueue()
        self.orders: dict[int, Order] = {}
        """Those that have no answer yet, by ticket."""
        self.busy: dict[int, Any] = {}
        """The actors that are carrying them out."""
        self.closed = False
        # Only Tune's thread uses the rest.
        self.controller: Any = None
        self.live: set[Trial] = set()
        self.heirs: set[Trial] = set()
        """Trials that are taking over a parked worker."""
        self.just_answered = self.just_handed_over = False

    def __getstate__(self) -> dict[str, Any]:
        # Tune pickles its searcher and callbacks, and writes them to disk.
        return {}


class _Orders(Searcher):
    def __init__(self, desk: _Desk) -> None:
        super().__init__(metric="done", mode="max")
        self._desk = desk

    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        desk = self._desk
        # Tune keeps only one free actor, so the next must stay parked until that one is taken.
        while not desk.closed and not desk.just_handed_over:
            # With every worker parked, Tune waits on nothing, and its loop would hog the GIL.
            may_wait, desk.just_answered = desk.just_answered or not desk.orders, False
            patience = _REPLY_SECONDS * may_wait
            try:
                # With no trial alive, Tune would look for one only once a second.
                ticket = desk.tickets.get(timeout=patience if desk.live else None)
            except queue.Empty:
                break
            if ticket is not None and (order := desk.orders.get(ticket)):
                cpus, gpus, avoid = order.demand.cpus, order.demand.gpus, order.demand.avoid
                return {"ticket": ticket, "cpus": cpus, "gpus": gpus, "avoid": ",".join(avoid)}
        if desk.closed:
            raise _Closed
        return None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Leave this to `_Answers`, because only a callback is told why a trial failed."""

    def save(self, checkpoint_path: str) -> None:
        """Save nothing, because the study already holds everything."""


class _Parking(FIFOScheduler):
    """Parks the workers that fall free, and hands them to new orders.

    The newest order comes first. An older one has a worker on the way, which Tune would end, and
    in a busy search no new worker would ever finish starting.
    """

    def __init__(self, desk: _Desk) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._desk = desk
        self._pending: list[Trial] = []
        self._parked: dict[Trial, float] = {}
        """Since when, oldest first."""

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: Any) -> str:
        if "parcel" not in result or result["parcel"].ends_worker:
            return self.CONTINUE
        self._parked[trial] = time.monotonic()
        return self.NOOP

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        self._desk.controller = tune_controller
        self._desk.live.add(trial)
        self._pending.append(trial)
        # The worker that was parked last is the likeliest to hold the right encoder.
        alike = (each for each in reversed(self._parked) if _same_size(each, trial))
        if parked := next(alike, None):
            self._release(tune_controller, parked)
            self._desk.heirs.add(trial)
            self._desk.just_handed_over = True

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        desk = self._desk
        self._pending = [trial for trial in self._pending if trial.status == Trial.PENDING]
        if desk.just_handed_over:
            desk.just_handed_over = False
            return self._pending[-1]
        waiting = [trial for trial in self._pending if trial not in desk.heirs]
        for parked, since in list(self._parked.items())[:1]:
            if time.monotonic() - since > (_YIELD_SECONDS if waiting else _IDLE_SECONDS):
                self._release(tune_controller, parked)
                waiting = [trial for trial in waiting if _same_size(parked, trial)]
        return waiting[-1] if waiting else None

    def _release(self, tune_controller: Any, parked: Trial) -> None:
        del self._parked[parked]
        self._desk.live.discard(parked)
        tune_controller.stop_trial(parked)


def _same_size(one: Trial, other: Trial) -> bool:
    return all(one.config[key] == other.config[key] for key in ("cpus", "gpus", "avoid"))


class _Answers(tune.Callback):
    def __init__(self, desk: _Desk) -> None:
        self._desk = desk

    def on_trial_start(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        desk, ticket, actor = self._desk, trial.config["ticket"], actor_of(trial)
        desk.heirs.discard(trial)
        desk.busy[ticket] = actor
        if order := desk.orders.get(ticket):
            # An actor takes a caller's calls in order, so this comes before Tune's first step.
            actor.assign.remote(order)
        else:
            ray.kill(actor)  # The order was cancelled.

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: Any, **info: Any
    ) -> None:
        ticket = trial.config["ticket"]
        if "installation" in result:
            self._desk.events.put(Event(ticket, ready=result["installation"]))
        if "parcel" in result:
            self._answer(ticket, result["parcel"].take())

    def on_trial_error(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        desk, ticket, report = self._desk, trial.config["ticket"], ""
        desk.live.discard(trial)
        if trial in desk.heirs:
            # The worker died while it was parked, which is no fault of this order.
            desk.heirs.discard(trial)
            desk.tickets.put(ticket)
            return
        with suppress(OSError):
            report = Path(trial.error_file).read_text(errors="replace")
        self._answer(ticket, reasons.lost(report))

    def _answer(self, ticket: int, answer: Any) -> None:
        desk = self._desk
        desk.busy.pop(ticket, None)
        if desk.orders.pop(ticket, None):
            desk.just_answered = True
            desk.events.put(Event(ticket, answer=answer))
