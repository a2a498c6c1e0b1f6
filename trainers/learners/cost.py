"""Estimates how long a trial will take, by timing a few of its own steps."""

import time
from collections.abc import Mapping, Sequence

import numpy as np

from taskpick.spaces.recipe import Recipe
from taskpick.spaces.search_data import SearchData
from taskpick.trainers.stages.setup import Setup
from taskpick.trainers.stages.stage import stage_steps, stage_tasks
from taskpick.trainers.steps.loop import Log, train
from taskpick.trainers.steps.schedule import Step, target_schedule
from taskpick.trainers.steps.task import CALIBRATION_ROWS, Task

_TIMED_STEPS = 4
_FORWARD_SHARE = 1 / 3


def estimate_seconds(recipe: Recipe, data: SearchData, device: str = "cpu") -> float:
    """Estimate the seconds of an unpruned trial, where the encoder is loaded but no stage is."""
    setup = Setup.of(recipe, data, device, {})
    started = time.perf_counter()
    body = setup.copy_of(setup.pretrained)
    copying = time.perf_counter() - started

    positions, folds = data.folds[0].train_rows, len(data.folds)
    target = {"target": setup.target_task(body, positions)}
    one_epoch = setup.training.model_copy(update={"epochs": 1})
    epoch = _time(setup, target, target_schedule("target", len(positions), one_epoch, 0))
    read_only = len(data.scored) + folds * min(len(positions), CALIBRATION_ROWS)
    epochs = folds * (setup.training.epochs or 0) + _FORWARD_SHARE * read_only / len(positions)

    in_stage = setup.training.target_in_stage
    tasks = stage_tasks(setup, body, positions if in_stage else ())
    stage = _time(setup, tasks, stage_steps(setup, tasks, 0))
    return epoch * epochs + stage * (folds if in_stage else 1) + copying * (folds + 1)


def _time(setup: Setup, tasks: Mapping[str, Task], schedule: Sequence[Step]) -> float:
    """Time steps spread from the shortest batch to the longest, and scale up by tokens."""
    if not schedule:
        return 0.0
    tokens = np.array([sum(tasks[task].rows[i].tokens for i in rows) for task, rows in schedule])
    middles = (np.arange(_TIMED_STEPS) + 0.5) / _TIMED_STEPS
    chosen = np.argsort(tokens)[(middles * len(tokens)).astype(int)]
    body, log = setup.copy_of(setup.pretrained), Log()
    # Only the last pass counts. Those before it warm the kernels up, and on a GPU record graphs.
    for places in (chosen[:1], chosen) if setup.device.type == "cpu" else [chosen] * 3:
        log.step_seconds, steps = 0.0, [schedule[i] for i in places]
        train(body, tasks, steps, setup.training, rate=0, seed=0, log=log, resident=setup.resident)
    return float(log.step_seconds * tokens.sum() / tokens[chosen].sum())
