"""Estimates how long a trial will take, by timing a few of its own steps."""

import time
from collections.abc import Mapping, Sequence

import numpy as np

from taskpick.spaces.examples import Examples
from taskpick.spaces.recipe import Recipe
from taskpick.spaces.search_data import SearchData
from taskpick.trainers.encoders.vectors import token_seconds
from taskpick.trainers.learners.interface import TooSlowError
from taskpick.trainers.learners.self_training import pool_of
from taskpick.trainers.stages.setup import Setup
from taskpick.trainers.stages.stage import stage_steps, stage_tasks, stage_tokens
from taskpick.trainers.steps.loop import Log, train
from taskpick.trainers.steps.schedule import Step, target_schedule
from taskpick.trainers.steps.task import CALIBRATION_ROWS, Task

_TIMED_STEPS = 4
_FORWARD_SHARE = 1 / 3
_PASSES_IN_A_STEP = (1.2, 4.0)
"""Learning from a token takes as long as reading it so many times, at best and at worst."""
_MARGIN = 1.1
_LEAST_SHARE_OF_EPOCHS = 0.3
_LEAST_SHARE_AFTER_SOURCES = 0.6
"""Sources seldom make up for more lost epochs, and the recipe can be tried without them."""


def affordable_epochs(setup: Setup, pool: Examples, deadline: float, test_load: float) -> int:
    """Give the most epochs with which a trial ends by the deadline, or raise `TooSlowError`.

    `pool` holds the rows that each fit learns from once, with a teacher's labels.
    """
    data, wanted = setup.data, setup.training.epochs or 0
    rows, fits = setup.rows(data.train), _fits(setup)
    reading, pooled = token_seconds(setup.pretrained, rows), _tokens(setup, pool)
    epoch = sum(rows[i].tokens for fit in fits for i in fit)
    learned = stage_tokens(setup) + len(fits) * pooled
    test_load /= len(data.folds) if setup.recipe.refit else 1
    read = reading * ((1 + test_load) * _tokens(setup, data.scored) + pooled)
    least = wanted * (_LEAST_SHARE_AFTER_SOURCES if learned else _LEAST_SHARE_OF_EPOCHS)

    def epochs_at(learning: float) -> int:
        left = deadline - time.perf_counter() - read
        return min(wanted, int((left / learning - learned) // epoch))

    learning, slowest = (passes * reading for passes in _PASSES_IN_A_STEP)
    if epochs_at(slowest) == wanted:
        return wanted
    if epochs_at(learning) >= least:
        # Real steps take time too, so they are timed only where the answer hangs on them.
        learning = _MARGIN * _epoch_seconds(setup) / sum(rows[i].tokens for i in fits[0])
    if (epochs := epochs_at(learning)) < least:
        needed = read + learning * (learned + wanted * epoch)
        raise TooSlowError(needed, deadline - time.perf_counter())
    return epochs


def estimate_seconds(recipe: Recipe, data: SearchData, device: str = "cpu") -> float:
    """Estimate the seconds of an unpruned trial, where the encoder is loaded but no stage is."""
    setup = Setup.of(recipe, data, device, {})
    started = time.perf_counter()
    body = setup.copy_of(setup.pretrained)
    copying = time.perf_counter() - started

    fits = _fits(setup)
    positions, folds = fits[0], len(fits)
    read_only = len(data.scored) + folds * min(len(positions), CALIBRATION_ROWS)
    rows = (setup.training.epochs or 0) * sum(map(len, fits)) + _FORWARD_SHARE * read_only
    rows += (folds + _FORWARD_SHARE) * len(pool_of(recipe, data))

    in_stage = setup.training.target_in_stage
    tasks = stage_tasks(setup, body, positions if in_stage else ())
    stage = _time(setup, tasks, stage_steps(setup, tasks, 0))
    tuning = _epoch_seconds(setup) * rows / len(positions)
    return tuning + stage * (folds if in_stage else 1) + copying * (folds + 1)


def _fits(setup: Setup) -> list[Sequence[int]]:
    """List the training rows of each model that a trial fits."""
    data = setup.data
    refit = [range(len(data.train))] * (setup.recipe.refit and data.validation is None)
    return [*(fold.train_rows for fold in data.folds), *refit]


def _tokens(setup: Setup, examples: Examples) -> int:
    return sum(row.tokens for row in setup.rows(examples)) if examples else 0


def _epoch_seconds(setup: Setup) -> float:
    """Estimate the time of one pass over the first fold's training rows."""
    positions = setup.data.folds[0].train_rows
    target = {"target": setup.target_task(setup.pretrained, positions)}
    one_epoch = setup.training.model_copy(update={"epochs": 1})
    return _time(setup, target, target_schedule("target", len(positions), one_epoch, 0))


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
