"""What a worker does with a request. One trainer is sent to each node, with the data in it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

import ray

from taskpick.search.console import quiet_libraries
from taskpick.search.execution.shipping import Shipment
from taskpick.spaces.search_data import SearchData
from taskpick.trainers.outcome import TrialOutcome, TrialRequest


class Trainer(Protocol):
    @property
    def data(self) -> SearchData: ...

    def prepare(self, request: TrialRequest) -> None:
        """Do what only a worker's first trials need, outside their time limit."""

    def train(self, request: TrialRequest, cpus: float) -> TrialOutcome: ...


@dataclass(frozen=True)
class EncoderTrainer:
    data: SearchData
    encoders: Mapping[str, Shipment]
    _locations: dict[str, str] = field(default_factory=dict)

    def prepare(self, request: TrialRequest) -> None:
        quiet_libraries()
        # Imported here, so that the driver need not load torch to name this class.
        from taskpick.trainers.training.setup import Setup

        for name in request.recipe.encoder_names:
            if name not in self._locations:
                self._locations[name] = str(self.encoders[name].unpack())
        # The loaded encoder stays in memory, so a worker's first trial is timed like the rest.
        Setup.of(request.recipe, self.data, "cpu", self._locations)

    def train(self, request: TrialRequest, cpus: float) -> TrialOutcome:
        import torch

        from taskpick.trainers.training.trial import run_trial

        torch.set_num_threads(max(1, int(cpus)))
        # A trial that was given no GPU can still see them all.
        device = "cuda" if ray.get_gpu_ids() and torch.cuda.is_available() else "cpu"
        return run_trial(request, self.data, device=device, locations=self._locations)
