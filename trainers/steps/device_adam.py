"""Runs AdamW or Adamax on an accelerator, in a form that a CUDA graph can record.

Learning rates, step counts, the clipping factor and the loss scale are all tensors. None is read
on the host, and each keeps its address from fit to fit.
"""

import torch
from torch import Tensor, nn

from taskpick.spaces.spec.training import Training
from taskpick.trainers.hardware import private_torch
from taskpick.trainers.steps.updates import CLIP_GUARD, decay_of, trained

_FIRST_SCALE = 2.0**12
"""Small gradients underflow in fp16, so its loss is scaled up. An overflow halves the scale."""


class Group:
    """Holds the optimiser's state for the weights of one module, which share a learning rate."""

    def __init__(self, module: nn.Module) -> None:
        self.weights = trained(module)
        self.means = [torch.zeros_like(weight) for weight in self.weights]
        self.squares = [torch.zeros_like(weight) for weight in self.weights]
        numbers = torch.zeros(1 + len(self.weights), device=next(module.parameters()).device)
        self.peak_rate, *self.steps = numbers.unbind()
        self.state = [*self.means, *self.squares, numbers]

    def restart(self, rate: float) -> None:
        private_torch.zero_all(self.state)
        self.peak_rate.fill_(rate)


class DeviceAdam:
    """Updates a body and some heads. Only weights that have a gradient move."""

    def __init__(self, body: nn.Module) -> None:
        self.body = Group(body)
        self.heads: list[Group] = []
        self._scale = torch.ones_like(self.body.peak_rate)
        self._training, self._scaled = Training(), False

    def restart(self, training: Training, rate: float, precision: torch.dtype | None) -> None:
        self._training, self._scaled = training, precision == torch.float16
        self._scale.fill_(_FIRST_SCALE if self._scaled else 1)
        self.body.restart(rate)

    def clear(self) -> None:
        for group in (self.body, *self.heads):
            for weight in group.weights:
                weight.grad = None

    def backward(self, loss: Tensor) -> None:
        (loss * self._scale if self._scaled else loss).backward()

    @torch.no_grad()
    def apply(self, rate_factor: float | Tensor) -> None:
        groups, clip = (self.body, *self.heads), self._training.clip
        gradients = [w.grad for group in groups for w in group.weights if w.grad is not None]
        norm = torch.linalg.vector_norm(private_torch.norms(gradients)) / self._scale
        divisor = self._scale * (((norm + CLIP_GUARD) / clip).clamp(min=1) if clip else 1)
        overflow = (~norm.isfinite()).float() if self._scaled else None
        for group in groups:
            by_decay: dict[float, list[int]] = {}
            for place, weight in enumerate(group.weights):
                if weight.grad is not None:
                    decay = decay_of(weight, self._training) if group is self.body else 0.0
                    by_decay.setdefault(decay, []).append(place)
            for decay, places in by_decay.items():
                self._move(group, places, group.peak_rate * rate_factor, decay, divisor, overflow)
        if overflow is not None:
            self._scale /= 1 + overflow
        self.clear()

    def _move(
        self,
        group: Group,
        places: list[int],
        rate: Tensor,
        decay: float,
        divisor: Tensor,
        overflow: Tensor | None,
    ) -> None:
        weights: list[Tensor] = [group.weights[place] for place in places]
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        means, squares, steps = (
            [each[place] for place in places] for each in (group.means, group.squares, group.steps)
        )
        state = (weights, gradients, means, squares)
        if self._training.optimizer == "adamw":
            private_torch.add_to_all(steps, 1 if overflow is None else 1 - overflow)
            private_torch.adamw(
                *state, steps, rate=rate, decay=decay, divisor=divisor, skip=overflow
            )
            return
        if overflow is not None:  # Adamax cannot skip, so it takes such a gradient for zero.
            divisor = divisor.masked_fill(overflow.bool(), torch.inf)
            for gradient in gradients:
                gradient.nan_to_num_()
        private_torch.add_to_all(steps, 1)
        private_torch.adamax(*state, steps[0], rate=rate, decay=decay, divisor=divisor)
