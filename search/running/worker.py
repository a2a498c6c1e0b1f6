"""The Ray actor that runs trials, one after another. It touches no database and no run folder."""

import time
import traceback
from collections.abc import Mapping
from typing import Any

import ray
from ray import tune

from taskpick.spaces.search_data import SearchData
from taskpick.trainers.outcome import TrialOutcome, TrialRequest


class Parcel:
    """Carries an outcome to the driver, which empties it before Tune can write it to disk."""

    def __init__(self, outcome: TrialOutcome) -> None:
        self._outcomes = [outcome]

    def take(self) -> TrialOutcome:
        return self._outcomes.pop()


class Worker(tune.Trainable):
    def setup(  # type: ignore[override]
        self, config: dict[str, Any], data: SearchData, locations: Mapping[str, str]
    ) -> None:
        self._data = data
        self._locations = locations

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        started = time.monotonic()
        try:
            outcome = self._run(self.config["request"])
        except Exception as error:
            # Raising would cost this actor, with its imports and loaded encoders.
            outcome = TrialOutcome(
                "failed", reason=_reason(error), seconds=time.monotonic() - started
            )
        return {"done": True, "parcel": Parcel(outcome)}

    def _run(self, request: TrialRequest) -> TrialOutcome:
        # Imported here, so that the driver need not load torch to name this class.
        import torch

        from taskpick.trainers.training.trial import run_trial

        torch.set_num_threads(max(1, int(self.config["cpus"])))
        # A trial that was given no GPU can still see them all.
        device = "cuda" if ray.get_gpu_ids() and torch.cuda.is_available() else "cpu"
        return run_trial(request, self._data, device=device, locations=self._locations)


def _reason(error: Exception) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} (in {frame.name}, line {frame.lineno})"
