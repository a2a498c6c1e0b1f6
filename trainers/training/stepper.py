"""One optimiser step. Nothing in it makes the host wait for a GPU."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from taskpick.spaces.spec.training import Training
from taskpick.trainers.encoders.body import Body
from taskpick.trainers.encoders.devices import half_precision, send
from taskpick.trainers.kinds.head import Head
from taskpick.trainers.training.task import Task

_HEAD_RATE = 1.0


class Stepper:
    def __init__(self, body: Body, heads: Iterable[Head], training: Training, rate: float) -> None:
        self.body, self.device, self.clip = body, body.device, training.clip
        self.micro_batch_size = training.micro_batch_size
        self.precision = half_precision(self.device)
        # Small gradients underflow in fp16, but not in bf16.
        self.scaler = torch.GradScaler(self.device.type, enabled=self.precision == torch.float16)
        groups = _body_groups(body, rate, training.weight_decay)
        self.shared = [group["params"][0] for group in groups]
        for head in heads:
            groups.append(
                {"params": [*head.parameters()], "peak": head_rate(head, rate), "decay": 0}
            )
        self.optimizer: torch.optim.Optimizer
        if training.optimizer == "adamw":
            self.optimizer = torch.optim.Adam(groups, fused=self.device.type in ("cpu", "cuda"))
        else:
            self.optimizer = torch.optim.Adamax(groups, foreach=True)
        body.set_checkpointing(training.checkpointing)

    def step(self, task: Task, rows: NDArray[np.intp], rate_factor: float) -> Tensor:
        """Learn from `rows`, and return their mean loss."""
        while (loss := self._try_gradient(task, rows)) is None:
            self._use_less_memory(len(rows))
        if self.clip is not None:
            self.scaler.unscale_(self.optimizer)
            self._clip([*self.shared, *task.head.parameters()], self.clip)
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak"] * rate_factor
            if group["decay"]:  # Decoupled for both optimisers; torch's Adamax has only L2.
                group["params"][0].mul_(1 - group["lr"] * group["decay"])
        self.scaler.step(self.optimizer)
        self.scaler.update()
        task.head.zero_grad()  # Without a gradient, a head rests until its source's next batch.
        return loss

    def _clip(self, parameters: Sequence[Tensor], limit: float) -> None:
        gradients = [p.grad.view(-1) for p in parameters if p.grad is not None]
        norm = torch.stack([gradient.dot(gradient) for gradient in gradients]).sum().sqrt()
        factor = (limit / (norm + 1e-6)).clamp(max=1)
        for gradient in gradients:
            gradient.mul_(factor)

    def _try_gradient(self, task: Task, rows: NDArray[np.intp]) -> Tensor | None:
        """`None` if memory ran out. Leaving this frame is what frees the failed pass."""
        for flat in self.shared:
            flat.grad.zero_()
        size = self.micro_batch_size or len(rows)
        count = max(1, sum(len(task.targets[row]) for row in rows))
        try:
            parts = [rows[start : start + size].tolist() for start in range(0, len(rows), size)]
            return torch.stack([self._accumulate(task, part, count) for part in parts]).sum()
        except torch.OutOfMemoryError:
            if size == 1 and self.body.checkpointing:
                raise
            task.head.zero_grad()
            return None

    def _accumulate(self, task: Task, rows: Sequence[int], count: int) -> Tensor:
        targets = send(np.concatenate([task.targets[row] for row in rows]), self.device)
        with self._autocast():
            features = self.body([task.rows[row] for row in rows])
        loss = task.head.loss(features.float(), targets) / count
        self.scaler.scale(loss).backward()
        return loss.detach()

    def _autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, self.precision) if self.precision else nullcontext()

    def _use_less_memory(self, rows: int) -> None:
        size = min(self.micro_batch_size or rows, rows)
        if size == 1:
            self.body.set_checkpointing(True)
        self.micro_batch_size = (size + 1) // 2


def _body_groups(body: Body, rate: float, weight_decay: float) -> list[dict[str, Any]]:
    """As is usual, biases and normalisation gains do not decay."""
    by_decay: dict[float, list[nn.Parameter]] = {}
    for parameter in body.parameters():
        by_decay.setdefault(weight_decay if parameter.ndim > 1 else 0.0, []).append(parameter)
    return [
        {"params": [_flatten(parameters)], "peak": rate, "decay": decay}
        for decay, parameters in by_decay.items()
    ]


def head_rate(head: Head, rate: float) -> float:
    """A head starts from zero, and at the encoder's rate a short run would hardly move it."""
    return max(rate, _HEAD_RATE / head.weight.shape[1])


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
