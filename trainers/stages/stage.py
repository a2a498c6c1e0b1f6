"""Gives a trial the body that its folds start from, trained on the recipe's sources.

With `mixing: multitask` one body learns all the sources, under a head for each. With `merged`
each source has a stage of its own, and their weights are averaged.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
import transformers
from torch import nn

from taskpick.spaces.seeds import derive_seed
from taskpick.trainers.encoders.body import Body
from taskpick.trainers.heads import Head
from taskpick.trainers.stages import stage_cache
from taskpick.trainers.stages.setup import Setup
from taskpick.trainers.stages.source_stage import merge, tokens_to_learn
from taskpick.trainers.steps.loop import Log, train
from taskpick.trainers.steps.schedule import Step, stage_schedule
from taskpick.trainers.steps.task import Task

TARGET = "target/stage"
"""The target's name among the stage's tasks."""

_VERSION = 3
"""Part of the cache key. Raise it with any change to what a stage learns."""
_FINE_TUNING_ONLY = {"learning_rate", "epochs", "batch_size", "mixing"}


@dataclass(frozen=True)
class Stage:
    body: Body
    """Shared, so copy it before training it further."""
    heads: Mapping[str, Head]

    def start(self, task: Task, body: Body, precision: torch.dtype | None) -> None:
        """Give a fold's new head its first weights. `body` is the fold's copy of this stage's."""
        if TARGET in self.heads:
            task.head.load_state_dict(self.heads[TARGET].state_dict())
        else:
            task.head.inherit(list(self.heads.values()))
            task.calibrate(body, precision)


def run_stage(setup: Setup, target_rows: Sequence[int], seed: int, log: Log) -> Stage:
    """Train on the recipe's sources and on `target_rows`, or fetch the result from the cache."""
    if not setup.staged_sources and not target_rows:
        return Stage(setup.pretrained, {})
    if setup.training.mixing == "merged" and not target_rows:
        body, merged_heads = merge(setup, log)
        return Stage(body, merged_heads)
    body = setup.copy_of(setup.pretrained)
    tasks = stage_tasks(setup, body, target_rows)
    heads = {name: task.head for name, task in tasks.items()}
    network = nn.ModuleList([body, *heads.values()])
    key = _key(setup, target_rows, seed)
    if cached := stage_cache.read(key):
        network.load_state_dict(cached.weights)
        log.losses.update(cached.losses)
    else:
        for task in tasks.values():
            task.calibrate(body, setup.precision)
        schedule = stage_steps(setup, tasks, seed)
        rate, dropout_seed = setup.training.source_learning_rate or 0, derive_seed(seed, "stage")
        train(
            body,
            tasks,
            schedule,
            setup.training,
            rate=rate,
            seed=dropout_seed,
            log=log,
            resident=setup.resident,
        )
        losses = {name: log.losses[name] for name in tasks}
        stage_cache.write(key, stage_cache.Entry(network.state_dict(), losses))
    return Stage(body, heads)


def stage_tasks(setup: Setup, body: Body, target_rows: Sequence[int]) -> dict[str, Task]:
    tasks = {f"source/{name}": setup.source_task(body, name) for name in setup.staged_sources}
    return {**tasks, TARGET: setup.target_task(body, target_rows)} if target_rows else tasks


def stage_steps(setup: Setup, tasks: Mapping[str, Task], seed: int) -> list[Step]:
    sizes = {name: len(task.rows) for name, task in tasks.items()}
    weights = {f"source/{name}": weight for name, weight in setup.recipe.weights.items()}
    return stage_schedule(sizes, weights, setup.training, seed) if tasks else []


def stage_tokens(setup: Setup) -> float:
    """Count the tokens that the recipe's stage learns from, less those of stored merged ones."""
    if setup.training.mixing == "merged":
        return sum(tokens_to_learn(setup, name) for name in setup.staged_sources)
    tasks = stage_tasks(setup, setup.pretrained, ())
    steps = stage_steps(setup, tasks, 0)
    return sum(tasks[name].rows[row].tokens for name, rows in steps for row in rows)


def _key(setup: Setup, target_rows: Sequence[int], seed: int) -> str:
    recipe, data = setup.recipe, setup.data
    on_gpu = setup.device.type == "cuda"
    inputs = {
        "code": [_VERSION, torch.__version__, transformers.__version__],
        # Rounding differs with these, and a hit must give what training here would.
        "hardware": torch.cuda.get_device_name(setup.device)
        if on_gpu
        else [setup.device.type, torch.backends.cpu.get_cpu_capability(), torch.get_num_threads()],
        "precision": str(setup.precision),
        "encoder": [setup.fingerprint, recipe.mode, recipe.fusion],
        "sources": [(name, data.sources[name].fingerprint) for name in setup.staged_sources],
        "weights": recipe.weights,
        "target": data.train.take(target_rows).fingerprint if target_rows else None,
        "training": setup.training.model_dump(exclude=_FINE_TUNING_ONLY),
        "seed": seed,
    }
    return stage_cache.key_of(inputs)
