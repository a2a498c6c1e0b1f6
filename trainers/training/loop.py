"""The training loop, the same for the multi-task stage and for fine-tuning."""

import math
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn

from taskpick.spaces.spec.training import Training
from taskpick.trainers.encoders.body import Body
from taskpick.trainers.encoders.devices import wait_for
from taskpick.trainers.training.schedule import Step, rate_factors
from taskpick.trainers.training.stepper import Stepper
from taskpick.trainers.training.task import Task

Curve = tuple[tuple[int, float], ...]

_CURVE_POINTS = 40
_STEPS_BETWEEN_CHECKS = 100  # Looking at a loss makes the host wait for a GPU.


class FailedTrainingError(Exception):
    """The model diverged or collapsed. The message starts with that word."""


@dataclass
class Log:
    """What a trial's loops leave behind, also when one of them fails."""

    losses: dict[str, Curve] = field(default_factory=dict)
    step_seconds: float = 0.0
    scoring_seconds: float = 0.0


def train(
    body: Body,
    tasks: Mapping[str, Task],
    schedule: Sequence[Step],
    training: Training,
    *,
    rate: float,
    seed: int,
    log: Log,
) -> None:
    """Update `body` and the tasks' heads in place. Each task's curve is logged under its name."""
    factors = rate_factors(len(schedule), training.warmup)
    decay = math.prod(1 - rate * factor * training.weight_decay for factor in factors)
    _set_dropout(body, training.dropout)
    torch.manual_seed(seed)
    losses: list[Tensor] = []
    heads = [task.head for task in tasks.values()]
    with (
        body.training_on((tasks[name].rows[i] for name, rows in schedule for i in rows), decay),
        closing(Stepper(body.train(), heads, training, rate)) as stepper,
    ):
        started = time.perf_counter()
        for (name, rows), factor in zip(schedule, factors, strict=True):
            losses.append(stepper.step(tasks[name], rows, factor))
            if len(losses) % _STEPS_BETWEEN_CHECKS == 0 and not losses[-1].isfinite():
                break
        wait_for(body.device)
        log.step_seconds += time.perf_counter() - started
    body.eval().zero_grad()
    _record(log, schedule, torch.stack(losses).tolist() if losses else [])


def _set_dropout(body: Body, rate: float | None) -> None:
    for module in body.modules():
        if rate is not None and isinstance(module, nn.Dropout):
            module.p = rate


def _record(log: Log, schedule: Sequence[Step], losses: Sequence[float]) -> None:
    finite = next((i for i, loss in enumerate(losses) if not math.isfinite(loss)), len(losses))
    for name in dict.fromkeys(step.task for step in schedule[:finite]):
        steps = [i for i in range(finite) if schedule[i].task == name]
        spans = np.array_split(steps, min(len(steps), _CURVE_POINTS))
        log.losses[name] = tuple(
            (int(span[-1]) + 1, sum(losses[i] for i in span) / len(span)) for span in spans
        )
    if finite < len(losses):
        raise FailedTrainingError(
            f"diverged: the loss of {schedule[finite].task} was {losses[finite]} at step "
            f"{finite + 1}. Try a lower learning rate."
        )
