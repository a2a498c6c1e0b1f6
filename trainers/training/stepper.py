"""One optimiser step. Nothing in it makes the host wait for a GPU."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from taskpick.spaces.spec.training import Training
from taskpick.trainers.encoders.body import Body
from taskpick.trainers.encoders.devices import computing_in, half_precision, send
from taskpick.trainers.kinds.head import Head
from taskpick.trainers.training.cpu_adam import CpuAdam
from taskpick.trainers.training.task import Task
from taskpick.trainers.training.updates import FlatUpdate, Update


def precision_of(training: Training, device: torch.device) -> torch.dtype | None:
    return half_precision(device) if training.half_precision else None


class Stepper:
    """Close it before the body is used for anything else."""

    def __init__(self, body: Body, heads: Sequence[Head], training: Training, rate: float) -> None:
        self.body, self.device = body, body.device
        self.micro_batch_size = training.micro_batch_size
        self.precision = precision_of(training, self.device)
        lean = (self.device.type, training.optimizer) == ("cpu", "adamw")
        update = CpuAdam if lean and self.precision != torch.float16 else FlatUpdate
        self.update: Update = update(body, heads, training, rate, self.precision)
        body.set_checkpointing(training.checkpointing)

    def step(self, task: Task, rows: NDArray[np.intp], rate_factor: float) -> Tensor:
        """Learn from `rows`, and return their mean loss."""
        while (loss := self._try_gradient(task, rows)) is None:
            self._use_less_memory(len(rows))
        self.update.apply(rate_factor)
        return loss

    def close(self) -> None:
        self.update.close()

    def _try_gradient(self, task: Task, rows: NDArray[np.intp]) -> Tensor | None:
        """`None` if memory ran out. Leaving this frame is what frees the failed pass."""
        self.update.clear()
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
        with computing_in(self.precision, self.device):
            features = self.body([task.rows[row] for row in rows])
        loss = task.head.loss(features.float(), targets) / count
        self.update.backward(loss)
        return loss.detach()

    def _use_less_memory(self, rows: int) -> None:
        size = min(self.micro_batch_size or rows, rows)
        if size == 1:
            self.body.set_checkpointing(True)
        self.micro_batch_size = (size + 1) // 2
