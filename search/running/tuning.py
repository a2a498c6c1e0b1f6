"""Handing the coordinator's trials to Ray Tune, and their outcomes back.

Tune keeps nothing that matters: every start is a new experiment in a temporary folder, and the
study says what is left to do. `OptunaSearch` is not used because it cannot resume after a kill.
"""

import os
import tempfile
import warnings
from collections.abc import Mapping
from typing import Any
from unittest import mock

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.search import Searcher

from taskpick.search.running.coordinator import Coordinator
from taskpick.search.running.placement import Placement
from taskpick.search.running.worker import Worker
from taskpick.spaces.search_data import SearchData
from taskpick.trainers.outcome import TrialOutcome

_TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1e9",
}


def run_trials(
    coordinator: Coordinator, placement: Placement, data: SearchData, locations: Mapping[str, str]
) -> None:
    trainable = tune.with_resources(
        tune.with_parameters(Worker, data=data, locations=locations),
        lambda config: {"cpu": config["cpus"], "gpu": config["gpus"]},
    )
    with (
        tempfile.TemporaryDirectory(prefix="taskpick-") as scratch,
        mock.patch.dict(os.environ, _TUNE_SETTINGS),
        warnings.catch_warnings(action="ignore"),
    ):
        tune.Tuner(
            trainable,
            tune_config=tune.TuneConfig(
                search_alg=_Proposals(coordinator, placement),
                num_samples=-1,
                max_concurrent_trials=placement.slots,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: str(trial.trial_id),
            ),
            run_config=tune.RunConfig(
                name="trials",
                storage_path=scratch,
                verbose=0,
                callbacks=[_Outcomes(coordinator)],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                # A trial whose worker or node dies gets one more try.
                failure_config=tune.FailureConfig(max_failures=1),
            ),
        ).fit()


class _DriverOnly:
    """Tune pickles searchers and callbacks, which a database connection does not allow."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Proposals(_DriverOnly, Searcher):
    def __init__(self, coordinator: Coordinator, placement: Placement) -> None:
        super().__init__(metric="done", mode="max")
        self._coordinator = coordinator
        self._placement = placement

    def suggest(self, trial_id: str) -> Any:
        trial = self._coordinator.next_trial(self._placement.slots)
        if isinstance(trial, str):
            return Searcher.FINISHED if trial == "done" else None
        number, request = trial
        demand = self._placement.demand(request.recipe)
        return {"number": number, "request": request, "cpus": demand.cpus, "gpus": demand.gpus}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """`_Outcomes` does this, because only a callback is told why a trial failed."""

    def save(self, checkpoint_path: str) -> None:
        """The study already holds everything."""


class _Outcomes(_DriverOnly, tune.Callback):
    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator = coordinator

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: Any, **info: Any
    ) -> None:
        self._coordinator.finish(trial.config["number"], result["parcel"].take())

    def on_trial_error(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        lines = (trial.get_error() or "").strip().splitlines()
        reason = f"worker died: {lines[-1] if lines else 'Ray gave no reason'}"
        self._coordinator.finish(trial.config["number"], TrialOutcome("failed", reason=reason))
