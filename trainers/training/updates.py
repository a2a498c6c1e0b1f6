"""Turning gradients into new weights: clipping, decay and the optimiser."""

from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from taskpick.spaces.spec.training import Training
from taskpick.trainers.kinds.head import Head

_HEAD_RATE = 1.0
CLIP_GUARD = 1e-6


class Update(Protocol):
    def clear(self) -> None:
        """Forget all gradients. A head that then gets none rests for the step."""

    def backward(self, loss: Tensor) -> None: ...

    def apply(self, rate_factor: float) -> None: ...

    def close(self) -> None:
        """Leave the body an ordinary float32 model."""


def head_rate(head: Head, rate: float) -> float:
    """A head starts from zero, and at the encoder's rate a short run would hardly move it."""
    return max(rate, _HEAD_RATE / head.weight.shape[1])


def trained(module: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad]


def decay_of(parameter: Tensor, training: Training) -> float:
    """As is usual, biases and normalisation gains do not decay."""
    return training.weight_decay if parameter.ndim > 1 else 0.0


class FlatUpdate:
    """For any device and optimiser. It launches few kernels, and never waits for a GPU."""

    def __init__(
        self,
        body: nn.Module,
        heads: Sequence[Head],
        training: Training,
        rate: float,
        precision: torch.dtype | None,
    ) -> None:
        device = next(body.parameters()).device.type
        self.heads, self.clip = heads, training.clip
        # Small gradients underflow in fp16, but not in bf16.
        self.scaler = torch.GradScaler(device, enabled=precision == torch.float16)
        by_decay: dict[float, list[nn.Parameter]] = {}
        for parameter in trained(body):
            by_decay.setdefault(decay_of(parameter, training), []).append(parameter)
        self.flats = [*map(_flatten, by_decay.values())]
        groups: list[dict[str, Any]] = [
            {"params": [flat], "peak": rate, "decay": decay}
            for flat, decay in zip(self.flats, by_decay, strict=True)
        ]
        groups += [
            {"params": [*head.parameters()], "peak": head_rate(head, rate), "decay": 0}
            for head in heads
        ]
        self.optimizer: torch.optim.Optimizer
        if training.optimizer == "adamw":
            self.optimizer = torch.optim.Adam(groups, fused=device in ("cpu", "cuda"))
        else:
            self.optimizer = torch.optim.Adamax(groups, foreach=True)

    def clear(self) -> None:
        for gradient in _gradients(self.flats):
            gradient.zero_()
        for head in self.heads:
            head.zero_grad()

    def backward(self, loss: Tensor) -> None:
        self.scaler.scale(loss).backward()

    def apply(self, rate_factor: float) -> None:
        groups = self.optimizer.param_groups
        if self.clip is not None:
            self.scaler.unscale_(self.optimizer)
            _clip(_gradients([p for group in groups for p in group["params"]]), self.clip)
        for group in groups:
            group["lr"] = group["peak"] * rate_factor
            if group["decay"]:  # Decoupled for both optimisers; torch's Adamax has only L2.
                group["params"][0].mul_(1 - group["lr"] * group["decay"])
        self.scaler.step(self.optimizer)
        self.scaler.update()

    def close(self) -> None:
        """The parameters are views of the flat tensors, and so are up to date."""


def _gradients(parameters: Sequence[Tensor]) -> list[Tensor]:
    return [p.grad.view(-1) for p in parameters if p.grad is not None]


def _clip(gradients: Sequence[Tensor], limit: float) -> None:
    norm = torch.stack([gradient.dot(gradient) for gradient in gradients]).sum().sqrt()
    factor = (limit / (norm + CLIP_GUARD)).clamp(max=1)
    for gradient in gradients:
        gradient.mul_(factor)


def _flatten(parameters: Sequence[nn.Parameter]) -> Tensor:
    """One tensor of which the parameters become views, and their gradients views of its own.

    Zeroing, clipping and updating are then one call each, and allocate nothing.
    """
    flat = torch.cat([parameter.detach().flatten() for parameter in parameters])
    flat.grad = torch.zeros_like(flat)
    sizes = [parameter.numel() for parameter in parameters]
    for p, values, grad in zip(parameters, flat.split(sizes), flat.grad.split(sizes), strict=True):
        p.data, p.grad = values.view_as(p), grad.view_as(p)
    return flat
