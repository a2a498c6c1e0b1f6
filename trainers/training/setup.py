"""Everything that a trial's stage and folds start from."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import torch

from taskpick.spaces.examples import Examples
from taskpick.spaces.recipe import Recipe
from taskpick.spaces.search_data import SearchData
from taskpick.spaces.spec.training import Training
from taskpick.trainers.encoders.body import Body
from taskpick.trainers.encoders.pretrained import Pretrained
from taskpick.trainers.encoders.tokens import Row
from taskpick.trainers.training.defaults import resolve_training
from taskpick.trainers.training.stepper import precision_of
from taskpick.trainers.training.task import Task, new_task
from taskpick.trainers.training.warm import pretrained_body, token_rows


@dataclass(frozen=True)
class Setup:
    recipe: Recipe
    data: SearchData
    training: Training
    """The recipe's settings, resolved."""
    device: torch.device
    pretrained: Body
    fingerprint: str
    """Of the encoder's files."""

    @classmethod
    def of(
        cls, recipe: Recipe, data: SearchData, device: str, locations: Mapping[str, str]
    ) -> Self:
        files = Pretrained.of(recipe, locations)
        body, training = pretrained_body(files), resolve_training(recipe, data, files.folders[0])
        return cls(recipe, data, training, torch.device(device), body, files.fingerprint)

    @property
    def precision(self) -> torch.dtype | None:
        return precision_of(self.training, self.device)

    def copy_of(self, body: Body) -> Body:
        return copy.deepcopy(body).to(self.device)

    def rows(self, examples: Examples) -> Sequence[Row]:
        return token_rows(self.pretrained, self.fingerprint, examples, self.training.max_length)

    def source_task(self, body: Body, name: str) -> Task:
        return new_task(body, self.data.sources[name], self.rows(self.data.sources[name]))

    def target_task(self, body: Body, positions: Sequence[int]) -> Task:
        rows = self.rows(self.data.train)
        return new_task(body, self.data.train.take(positions), [rows[i] for i in positions])
