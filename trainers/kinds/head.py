"""What a kind of label has to provide."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from taskpick.spaces.examples import Examples, Predictions

Targets = Sequence[NDArray[Any]]
"""For each row, what the loss compares with: one value, or one for each word."""


class Head(nn.Module, ABC):
    """A linear layer on a body's features. It starts at zero, so no seed has a say in it."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(outputs, inputs))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, features: Tensor) -> Tensor:
        """(n, texts, width) -> (n, outputs)."""
        return nn.functional.linear(self.combine(features), self.weight, self.bias)

    def combine(self, features: Tensor) -> Tensor:
        """(n, texts, width) -> (n, inputs)."""
        return features[:, 0]

    def plain_weights(self) -> tuple[Tensor, Tensor]:
        """The weight and bias of a stock output layer that predicts the same."""
        return self.weight, self.bias

    @abstractmethod
    def targets(self, examples: Examples) -> Targets: ...

    @abstractmethod
    def calibrate(self, targets: Targets, sample: Callable[[], tuple[Tensor, Targets]]) -> None:
        """Start from the labels' own level. `sample` gives some rows' features and targets."""

    def inherit(self, others: Sequence["Head"]) -> None:
        """Start from what the stage's heads learned, where that carries over."""

    @abstractmethod
    def loss(self, features: Tensor, targets: Tensor) -> Tensor:
        """Summed over the targets."""

    @abstractmethod
    def predict(self, features: Tensor) -> Tensor:
        """In the form of `Predictions`."""

    @abstractmethod
    def collapsed(self, predictions: Predictions) -> bool:
        """Whether the answer is the same whatever the input."""
