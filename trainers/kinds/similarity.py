"""`similarity`: squared error on standardised labels, so that every scale weighs the same."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from taskpick.spaces.examples import Examples, Predictions
from taskpick.trainers.kinds.head import Head, Targets

_LEAST_CORRELATION = 0.5
_LEAST_SPREAD = 0.01


class ScoreHead(Head):
    """For a pair read as one input."""

    def __init__(self, inputs: int) -> None:
        super().__init__(inputs, 1)
        self.mean = nn.Buffer(torch.zeros(()))
        self.deviation = nn.Buffer(torch.ones(()))

    def plain_weights(self) -> tuple[Tensor, Tensor]:
        return self.weight * self.deviation, self.bias * self.deviation + self.mean

    def targets(self, examples: Examples) -> Targets:
        return list(np.array(examples.gold, dtype=np.float32)[:, None])

    def inherit(self, others: Sequence[Head]) -> None:
        if trained := [head for head in others if isinstance(head, ScoreHead)]:
            self.weight.data = torch.stack([head.weight.data for head in trained]).mean(0)

    def calibrate(self, targets: Targets, sample: Callable[[], tuple[Tensor, Targets]]) -> None:
        labels = np.concatenate(targets, dtype=np.float64)
        self.mean.fill_(labels.mean())
        self.deviation.fill_(labels.std() or 1.0)
        if self.weight.any():
            features, chosen = sample()
            self._fit_line(self(features)[:, 0].cpu().numpy(), np.concatenate(chosen))

    def _fit_line(self, outputs: Predictions, labels: Predictions) -> None:
        self.bias.data -= float(outputs.mean())

    def loss(self, features: Tensor, targets: Tensor) -> Tensor:
        standardised = (targets - self.mean) / self.deviation
        return nn.functional.mse_loss(self(features)[:, 0], standardised, reduction="sum")

    def predict(self, features: Tensor) -> Tensor:
        scores: Tensor = self(features)[:, 0] * self.deviation + self.mean
        return scores

    def collapsed(self, predictions: Predictions) -> bool:
        return bool(predictions.std() < 1e-3 * float(self.deviation))


class CosineHead(ScoreHead):
    """For a pair read apart: a straight line through the cosine of the two vectors."""

    def __init__(self) -> None:
        super().__init__(1)
        nn.init.ones_(self.weight)
        self.requires_grad_(False)

    def combine(self, features: Tensor) -> Tensor:
        return torch.cosine_similarity(features[:, 0], features[:, 1])[:, None]

    def inherit(self, others: Sequence[Head]) -> None:
        """The cosine is all there is to carry over, and it is in the encoder."""

    def _fit_line(self, outputs: Predictions, labels: Predictions) -> None:
        """Least squares, but never so flat or falling that the cosine could not be trained."""
        spread = max(float(outputs.std()), _LEAST_SPREAD)
        covariance = np.mean((outputs - outputs.mean()) * (labels - labels.mean()))
        correlation = float(covariance) / (spread * (float(labels.std()) or 1.0))
        slope = max(correlation, _LEAST_CORRELATION) / spread
        self.weight.data *= slope
        self.bias.data = slope * (self.bias.data - float(outputs.mean()))
