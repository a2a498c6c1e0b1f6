"""Defines the head for each type of label: its output layer, its loss and its predictions.

A head starts at zero, so that no seed has a say in it, unless the checkpoint came with a trained
head that fits the labels.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from taskpick.spaces.errors import InputError
from taskpick.spaces.examples import Examples, Predictions
from taskpick.spaces.kinds import KINDS, Kind
from taskpick.spaces.recipe import Mode
from taskpick.trainers.encoders.body import Body, OwnHead

Targets = Sequence[NDArray[Any]]
"""For each row, what the loss compares with: one value, or one for each word."""
Sample = Callable[[], tuple[Tensor, Targets]]
"""Gives some training rows' features and targets."""

_LEAST_CORRELATION = 0.5
_LEAST_SPREAD = 0.01
_SAME_MEANING = {
    **dict.fromkeys(("entails", "entailed", "supports"), "entailment"),
    **dict.fromkeys(("contradicts", "contradictory", "refutes"), "contradiction"),
}
_ALIKE = {"entailment", "equivalent", "duplicate", "paraphrase", "similar"}
"""Classes that say that a pair's texts agree."""
_YES = {"1", "true", "yes", *_ALIKE}


class Head(nn.Module, ABC):
    """A linear layer on a body's features."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(outputs, inputs))
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.pretrained = False
        """Whether the weights started from the checkpoint's own head."""

    def forward(self, features: Tensor) -> Tensor:
        """(n, texts, width) -> (n, outputs)."""
        return nn.functional.linear(self.combine(features), self.weight, self.bias)

    def combine(self, features: Tensor) -> Tensor:
        """(n, texts, width) -> (n, inputs)."""
        return features[:, 0]

    def plain_weights(self) -> tuple[Tensor, Tensor]:
        """Return the weight and bias of a stock output layer that predicts the same."""
        return self.weight, self.bias

    def rate(self, encoder_rate: float) -> float:
        """Return the learning rate. From zero, a short run at the encoder's would hardly move."""
        return encoder_rate if self.pretrained else max(encoder_rate, 1 / self.weight.shape[1])

    def inherit(self, others: Sequence["Head"]) -> None:
        """Start from what the stage's heads learned, where that carries over."""

    @abstractmethod
    def start_from(self, own: OwnHead, examples: Examples) -> None:
        """Take the weights of the checkpoint's head, if its labels fit those of `examples`."""

    @abstractmethod
    def targets(self, examples: Examples) -> Targets: ...

    @abstractmethod
    def calibrate(self, targets: Targets, sample: Sample) -> None:
        """Set the outputs' level and spread from the labels, before any training."""

    @abstractmethod
    def loss(self, features: Tensor, targets: Tensor) -> Tensor:
        """Return the loss, summed over the targets."""

    @abstractmethod
    def predict(self, features: Tensor) -> Tensor:
        """Return predictions in the form of `Predictions`."""

    @abstractmethod
    def collapsed(self, predictions: Predictions) -> bool:
        """Tell whether the answer is the same whatever the input."""


class ScoreHead(Head):
    """Predicts a number, by squared error on standardised labels so that all scales weigh alike."""

    def __init__(self, inputs: int) -> None:
        super().__init__(inputs, 1)
        self.mean = nn.Buffer(torch.zeros(()))
        self.deviation = nn.Buffer(torch.ones(()))

    def plain_weights(self) -> tuple[Tensor, Tensor]:
        return self.weight * self.deviation, self.bias * self.deviation + self.mean

    def inherit(self, others: Sequence[Head]) -> None:
        if trained := [head for head in others if isinstance(head, ScoreHead)]:
            self.weight.data = torch.stack([head.weight.data for head in trained]).mean(0)

    def start_from(self, own: OwnHead, examples: Examples) -> None:
        if examples.form.shape == "pair":
            direction = _likeness(own)
        else:
            # Nearly every other head with one output was trained on pairs.
            direction = own.weight[0] if own.labels == (examples.kind,) else None
        if direction is not None:
            self.weight.data[0], self.pretrained = direction, True

    def targets(self, examples: Examples) -> Targets:
        return list(np.array(examples.gold, dtype=np.float32)[:, None])

    def calibrate(self, targets: Targets, sample: Sample) -> None:
        labels = np.concatenate(targets, dtype=np.float64)
        self.mean.fill_(labels.mean())
        self.deviation.fill_(labels.std() or 1.0)
        if self.weight.any():
            features, chosen = sample()
            outputs = self(features)[:, 0].cpu().numpy()
            slope = _slope(outputs, np.concatenate(chosen)) if self.pretrained else 1.0
            self.weight.data *= slope
            self.bias.data = slope * (self.bias.data - float(outputs.mean()))

    def loss(self, features: Tensor, targets: Tensor) -> Tensor:
        standardised = (targets - self.mean) / self.deviation
        return nn.functional.mse_loss(self(features)[:, 0], standardised, reduction="sum")

    def predict(self, features: Tensor) -> Tensor:
        scores: Tensor = self(features)[:, 0] * self.deviation + self.mean
        return scores

    def collapsed(self, predictions: Predictions) -> bool:
        return bool(predictions.std() < 1e-3 * float(self.deviation))


class CosineHead(ScoreHead):
    """Scores a pair read apart, by a fixed straight line through the cosine of its two vectors."""

    def __init__(self) -> None:
        super().__init__(1)
        nn.init.ones_(self.weight)
        self.requires_grad_(False)
        self.pretrained = True

    def combine(self, features: Tensor) -> Tensor:
        return torch.cosine_similarity(features[:, 0], features[:, 1])[:, None]

    def inherit(self, others: Sequence[Head]) -> None:
        """Take nothing: all that a stage learned about the cosine is in the encoder."""


class ClassHead(Head):
    """Predicts a row's class, by cross-entropy."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self.from_scores = False
        """Whether the two classes' logits started from one score of the checkpoint's."""

    def start_from(self, own: OwnHead, examples: Examples) -> None:
        theirs, ours = _meanings(own.labels), _meanings(examples.classes)
        if set(ours) <= set(theirs) and len(set(ours)) == len(ours):
            rows = [theirs.index(name) for name in ours]
            self.weight.data, self.bias.data = own.weight[rows], own.bias[rows]
            self.pretrained = True
            return
        signs, direction = [0.5 if name in _YES else -0.5 for name in ours], _likeness(own)
        two_sided = sorted(signs) == [-0.5, 0.5] and examples.form.shape == "pair"
        if two_sided and direction is not None and self.bias.requires_grad:
            self.weight.data = torch.tensor(signs)[:, None] * direction
            self.pretrained = self.from_scores = True

    def targets(self, examples: Examples) -> Targets:
        numbers = {name: number for number, name in enumerate(examples.classes)}
        return list(np.array([numbers[label] for label in examples.gold], dtype=np.int64)[:, None])

    def calibrate(self, targets: Targets, sample: Sample) -> None:
        if not self.bias.requires_grad or (self.pretrained and not self.from_scores):
            return
        counts = np.bincount(np.concatenate(targets), minlength=len(self.bias)) + 1
        self.bias.data.copy_(torch.from_numpy(np.log(counts / counts.sum())))
        if self.from_scores:
            # The log odds get unit spread, about those of the classes' shares.
            logits = self.combine(sample()[0]) @ self.weight.data.T
            spread = max(float(logits.diff().std(correction=0)), _LEAST_SPREAD)
            self.weight.data /= spread
            self.bias.data -= logits.mean(0) / spread

    def loss(self, features: Tensor, targets: Tensor) -> Tensor:
        return nn.functional.cross_entropy(self(features), targets, reduction="sum")

    def predict(self, features: Tensor) -> Tensor:
        return torch.softmax(self(features), dim=1)

    def collapsed(self, predictions: Predictions) -> bool:
        return bool(predictions.std(axis=0).max() < 1e-4)


class PairHead(ClassHead):
    """Classifies a pair read apart from u, v, |u - v| and u * v (Conneau et al. 2017)."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__(4 * width, classes)

    def combine(self, features: Tensor) -> Tensor:
        u, v = nn.functional.rms_norm(features, features.shape[2:]).unbind(1)
        return torch.cat([u, v, (u - v).abs(), u * v], dim=1)


class TagHead(ClassHead):
    """Tags each word at its first word piece."""

    def targets(self, examples: Examples) -> Targets:
        numbers = {name: number for number, name in enumerate(examples.classes)}
        return [np.array([numbers[tag] for tag in tags], dtype=np.int64) for tags in examples.gold]


def new_head(kind: Kind, mode: Mode, width: int, classes: int) -> Head:
    """Make a head of zeros for features that are `width` wide."""
    form = KINDS[kind]
    two_vectors = form.shape == "pair" and mode == "bi"
    match form.label:
        case "score":
            return CosineHead() if two_vectors else ScoreHead(width)
        case "class":
            return (PairHead if two_vectors else ClassHead)(width, classes)
        case "tags":
            return TagHead(width, classes)


def head_for(body: Body, examples: Examples) -> Head:
    """Make the head that training on `examples` starts from. Of them it reads kind and classes."""
    for_words, (first, *fused) = examples.form.shape == "words", body.parts
    if for_words and fused and any(part.width != part.word_width for part in body.parts):
        raise InputError(
            "Words cannot be tagged by fused encoders of which one changes its vectors' width "
            "after pooling. Use `mode: cross` for them, or leave out the tagging sets."
        )
    width = first.word_width if for_words and not fused else body.width
    head = new_head(examples.kind, body.mode, width, len(examples.classes))
    if fused:
        return head
    if examples.form.label == "class" and body.mode == "cross" and first.architecture.decoder:
        head.bias.requires_grad_(False)  # A decoder's stock classifier has no bias to export to.
    if first.own_head is not None and first.own_head.for_words == for_words:
        head.start_from(first.own_head, examples)
    return head


def _meanings(labels: Sequence[str]) -> list[str]:
    return [_SAME_MEANING.get(label.casefold(), label.casefold()) for label in labels]


def _likeness(own: OwnHead) -> Tensor | None:
    """Return (width,) weights whose output rises as a pair's texts agree, if the head has such."""
    if len(own.labels) == 1:
        about_one_text = any(own.labels == (k,) for k, f in KINDS.items() if f.shape == "text")
        return None if about_one_text else own.weight[0]
    alike = torch.tensor([name in _ALIKE for name in _meanings(own.labels)])
    return own.weight[alike][0] - own.weight[~alike].mean(0) if alike.sum() == 1 else None


def _slope(outputs: Predictions, labels: Predictions) -> float:
    """Fit standardised labels by least squares, but never so flat that nothing could be learned."""
    spread = max(float(outputs.std()), _LEAST_SPREAD)
    covariance = np.mean((outputs - outputs.mean()) * (labels - labels.mean()))
    correlation = float(covariance) / (spread * (float(labels.std()) or 1.0))
    return max(correlation, _LEAST_CORRELATION) / spread
