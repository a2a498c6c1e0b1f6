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
"""Over a head's inputs, its learning rate. From zero, the encoder's rate would be too slow."""


class Stepper:
    def __init__(self, body: Body, heads: Iterable[Head], training: Training, rate: float) -> None:
        self.body, self.device, self.clip = body, body.device, training.clip
        self.micro_batch_size = training.micro_batch_size
        self.precision = half_precision(self.device)
        # Small gradients underflow in fp16, but not in bf16.
        self.scaler = torch.GradScaler(self.device.type, enabled=self.precision == torch.float16)
        groups = _groups(body, rate, training.weight_decay)
        for head in heads:
            groups += _groups(head, max(rate, _HEAD_RATE / head.weight.shape[1]), 0.0)
        self.parameters = [parameter for group in groups for parameter in group["params"]]
        self.optimizer: torch.optim.Optimizer
        if training.optimizer == "adamw":
            self.optimizer = torch.optim.AdamW(groups, fused=self.device.type in ("cpu", "cuda"))
        else:
            self.optimizer = torch.optim.Adamax(groups, foreach=True)
        body.set_checkpointing(training.checkpointing)

    def step(self, task: Task, rows: NDArray[np.intp], rate_factor: float) -> Tensor:
        """Learn from `rows`, and return their mean loss."""
        while (loss := self._try_gradient(task, rows)) is None:
            self._use_less_memory(len(rows))
        if self.clip is not None:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.parameters, self.clip, foreach=self.device.type != "meta")
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak"] * rate_factor
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return loss

    def _try_gradient(self, task: Task, rows: NDArray[np.intp]) -> Tensor | None:
        """`None` if memory ran out. Leaving this frame is what frees the failed pass."""
        for parameter in self.parameters:
            parameter.grad = None
        size = self.micro_batch_size or len(rows)
        count = max(1, sum(len(task.targets[row]) for row in rows))
        try:
            parts = [rows[start : start + size].tolist() for start in range(0, len(rows), size)]
            return torch.stack([self._accumulate(task, part, count) for part in parts]).sum()
        except torch.OutOfMemoryError:
            if size == 1 and self.body.checkpointing:
                raise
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


def _groups(module: nn.Module, rate: float, weight_decay: float) -> list[dict[str, Any]]:
    """As is usual, biases and normalisation gains do not decay."""
    trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
    by_decay: dict[float, list[nn.Parameter]] = {}
    for parameter in trained:
        by_decay.setdefault(weight_decay if parameter.ndim > 1 else 0.0, []).append(parameter)
    return [{"params": p, "peak": rate, "weight_decay": decay} for decay, p in by_decay.items()]
