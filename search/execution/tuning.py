"""Handing the dispatcher's trials to Ray Tune, and their outcomes back.

Tune keeps nothing that matters: every start is a new experiment in a temporary folder, and the
study says what is left to do. `OptunaSearch` is not used because it cannot resume after a kill.
"""

import os
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest import mock

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from taskpick.search.execution.dispatch import Dispatcher
from taskpick.search.execution.trainer import Trainer
from taskpick.search.execution.worker import Worker

_TUNE_SETTINGS = {
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1e9",
    # The dispatcher sets the limit, because Tune's own cannot follow the cluster's size.
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",
}


def run_trials(dispatcher: Dispatcher, trainer: Trainer) -> None:
    outcomes = _Outcomes(dispatcher)
    trainable = tune.with_resources(
        tune.with_parameters(Worker, trainer=trainer),
        lambda config: tune.PlacementGroupFactory([{"CPU": config["cpus"], "GPU": config["gpus"]}]),
    )
    with (
        tempfile.TemporaryDirectory(prefix="taskpick-") as scratch,
        mock.patch.dict(os.environ, _TUNE_SETTINGS),
        warnings.catch_warnings(action="ignore"),
    ):
        tuner = tune.Tuner(
            trainable,
            tune_config=tune.TuneConfig(
                search_alg=_Proposals(dispatcher),
                scheduler=_NewestFirst(),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: str(trial.trial_id),
            ),
            run_config=tune.RunConfig(
                name="trials",
                storage_path=scratch,
                verbose=0,
                callbacks=[outcomes],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        )
        try:
            tuner.fit()
        except _Abort as abort:
            raise abort.error from abort.error.__cause__
        finally:
            outcomes.end_workers()


class _Abort(BaseException):
    """Gets an error past Tune, which would turn it into text and wait for the running trials."""

    def __init__(self, error: Exception) -> None:
        self.error = error


@contextmanager
def _past_tune() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _Abort(error) from None


class _DriverOnly:
    """Tune pickles searchers and callbacks, which a database connection does not allow."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Proposals(_DriverOnly, Searcher):
    def __init__(self, dispatcher: Dispatcher) -> None:
        super().__init__(metric="done", mode="max")
        self._dispatcher = dispatcher

    def suggest(self, trial_id: str) -> Any:
        with _past_tune():
            config = self._dispatcher.next_config()
        if isinstance(config, str):
            return Searcher.FINISHED if config == "done" else None
        return config

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """`_Outcomes` does this, because only a callback is told why a trial failed."""

    def save(self, checkpoint_path: str) -> None:
        """The study already holds everything."""


class _NewestFirst(_DriverOnly, FIFOScheduler):
    """A worker that falls free goes to the newest trial, which has none on the way yet.

    Given to an older one, it would make Tune end the worker that is starting for that trial, and
    in a busy search no new worker would ever finish starting.
    """

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._pending: list[Trial] = []

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        self._pending.append(trial)

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        self._pending = [trial for trial in self._pending if trial.status == Trial.PENDING]
        return self._pending[-1] if self._pending else None


class _Outcomes(_DriverOnly, tune.Callback):
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._workers: dict[int, Any] = {}

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: Any, **info: Any
    ) -> None:
        number = trial.config["number"]
        with _past_tune():
            if "installation" in result:
                self._workers[number] = trial.temporary_state.ray_actor
                self._dispatcher.training(number, result["installation"])
            if "parcel" in result:
                self._workers.pop(number, None)
                self._dispatcher.ended(number, result["parcel"].take())

    def on_trial_error(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        number, report = trial.config["number"], ""
        self._workers.pop(number, None)
        with suppress(OSError):
            report = Path(trial.error_file).read_text(errors="replace")
        with _past_tune():
            self._dispatcher.lost(number, report)

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        with _past_tune():
            for number in self._dispatcher.fail_overdue():
                # From outside, because a worker that hangs may run no Python at all.
                ray.kill(self._workers.pop(number))

    def end_workers(self) -> None:
        """After an interrupt they would train on, where the connection to Ray is the caller's."""
        for worker in self._workers.values():
            ray.kill(worker)
