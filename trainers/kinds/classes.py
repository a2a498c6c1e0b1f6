"""`pair_class`, `text_class` and `tagging`: cross-entropy, for each row or for each word."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from taskpick.spaces.examples import Examples, Predictions
from taskpick.trainers.kinds.head import Head, Targets


class ClassHead(Head):
    def targets(self, examples: Examples) -> Targets:
        numbers = {name: number for number, name in enumerate(examples.classes)}
        return list(np.array([numbers[label] for label in examples.gold], dtype=np.int64)[:, None])

    def calibrate(self, targets: Targets, sample: Callable[[], tuple[Tensor, Targets]]) -> None:
        counts = np.bincount(np.concatenate(targets), minlength=len(self.bias)) + 1
        self.bias.data.copy_(torch.from_numpy(np.log(counts / counts.sum())))

    def loss(self, features: Tensor, targets: Tensor) -> Tensor:
        return nn.functional.cross_entropy(self(features), targets, reduction="sum")

    def predict(self, features: Tensor) -> Tensor:
        return torch.softmax(self(features), dim=1)

    def collapsed(self, predictions: Predictions) -> bool:
        return bool(predictions.std(axis=0).max() < 1e-4)


class PairHead(ClassHead):
    """For a pair read apart: u, v, |u - v| and u * v, as in InferSent (Conneau et al. 2017)."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__(4 * width, classes)

    def combine(self, features: Tensor) -> Tensor:
        u, v = nn.functional.rms_norm(features, features.shape[2:]).unbind(1)
        return torch.cat([u, v, (u - v).abs(), u * v], dim=1)


class TagHead(ClassHead):
    """Each word is tagged at its first word piece."""

    def targets(self, examples: Examples) -> Targets:
        numbers = {name: number for number, name in enumerate(examples.classes)}
        return [np.array([numbers[tag] for tag in tags], dtype=np.int64) for tags in examples.gold]
