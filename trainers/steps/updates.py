"""Holds what the optimisers share, and Adamax for a CPU."""

from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from taskpick.spaces.spec.training import Training
from taskpick.trainers.heads import Head

CLIP_GUARD = 1e-6


class Update(Protocol):
    """Turns gradients into new weights: it clips, decays and runs the optimiser."""

    def clear(self) -> None:
        """Forget all gradients. A head that then gets none rests for the step."""

    def backward(self, loss: Tensor) -> None: ...

    def apply(self, rate_factor: float) -> None: ...


def trained(module: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad]


def decay_of(parameter: Tensor, training: Training) -> float:
    """Return a parameter's weight decay. As is usual, biases and gains have none."""
    return training.weight_decay if parameter.ndim > 1 else 0.0


class CpuAdamax:
    """Runs torch's Adamax over the body's weights as one flat tensor for each decay."""

    def __init__(
        self, body: nn.Module, heads: Sequence[Head], training: Training, rate: float
    ) -> None:
        self.heads, self.clip = heads, training.clip
        self.homes = [(parameter, parameter.data) for parameter in trained(body)]
        by_decay: dict[float, list[nn.Parameter]] = {}
        for parameter in trained(body):
            by_decay.setdefault(decay_of(parameter, training), []).append(parameter)
        self.flats = [*map(_flatten, by_decay.values())]
        groups: list[dict[str, Any]] = [
            {"params": [flat], "peak": rate, "decay": decay}
            for flat, decay in zip(self.flats, by_decay, strict=True)
        ]
        groups += [
            {"params": [*head.parameters()], "peak": head.rate(rate), "decay": 0} for head in heads
        ]
        self.optimizer = torch.optim.Adamax(groups, foreach=True)

    def clear(self) -> None:
        for gradient in _gradients(self.flats):
            gradient.zero_()
        for head in self.heads:
            head.zero_grad()

    def backward(self, loss: Tensor) -> None:
        loss.backward()

    def apply(self, rate_factor: float) -> None:
        groups = self.optimizer.param_groups
        if self.clip is not None:
            _clip(_gradients([p for group in groups for p in group["params"]]), self.clip)
        for group in groups:
            group["lr"] = group["peak"] * rate_factor
            if group["decay"]:  # torch's Adamax has only L2, which is not decoupled.
                group["params"][0].mul_(1 - group["lr"] * group["decay"])
        self.optimizer.step()

    def close(self) -> None:
        """Give each parameter its own memory back."""
        for parameter, home in self.homes:
            parameter.data, parameter.grad = home.copy_(parameter.data), None


def _gradients(parameters: Sequence[Tensor]) -> list[Tensor]:
    return [p.grad.view(-1) for p in parameters if p.grad is not None]


def _clip(gradients: Sequence[Tensor], limit: float) -> None:
    norm = torch.stack([gradient.dot(gradient) for gradient in gradients]).sum().sqrt()
    factor = (limit / (norm + CLIP_GUARD)).clamp(max=1)
    for gradient in gradients:
        gradient.mul_(factor)


def _flatten(parameters: Sequence[nn.Parameter]) -> Tensor:
    """Make one tensor of which the parameters become views, and their gradients views of its own.

    Zeroing, clipping and updating are then one call each, and allocate nothing.
    """
    flat = torch.cat([parameter.detach().flatten() for parameter in parameters])
    flat.grad = torch.zeros_like(flat)
    sizes = [parameter.numel() for parameter in parameters]
    for p, values, grad in zip(parameters, flat.split(sizes), flat.grad.split(sizes), strict=True):
        p.data, p.grad = values.view_as(p), grad.view_as(p)
    return flat
