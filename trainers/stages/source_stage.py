"""Trains each source's own stage once, and averages such stages into one body.

A source's stage depends on the encoder, the source's rows and the stage's settings. It does not
depend on the target, on any seed or on the machine, so one cache serves every run. Stages that
start from the same weights can be averaged (Wortsman et al. 2022).
"""

import math
from dataclasses import dataclass
from statistics import fmean

from taskpick.spaces.examples import Examples
from taskpick.spaces.spec.training import Training
from taskpick.trainers.encoders.body import Body
from taskpick.trainers.heads import Head, head_for
from taskpick.trainers.stages import difference, stage_cache
from taskpick.trainers.stages.defaults import own_stage_length
from taskpick.trainers.stages.samples import stage_rows
from taskpick.trainers.stages.setup import Setup
from taskpick.trainers.steps.loop import Curve, Log, train
from taskpick.trainers.steps.schedule import stage_schedule
from taskpick.trainers.steps.task import new_task

_VERSION = 2
"""Part of the cache key. Raise it with any change to what a source's stage learns."""
_SETTINGS = {
    "source_learning_rate",
    "source_steps",
    "source_epochs",
    "source_batch_size",
    "max_length",
    "passage_length",
    "optimizer",
    "warmup",
    "clip",
    "dropout",
}
_MOST_PASSES = 4
_SEED = 0
_TASK = "source"
_HEAD = "head:"


@dataclass(frozen=True)
class SourceStage:
    """What one source taught the pretrained encoder."""

    change: difference.Difference
    head: Head
    curve: Curve


def source_stage(setup: Setup, name: str, log: Log) -> SourceStage:
    """Fetch the named source's stage from the cache, or else train and store it."""
    rows, training, key = _plan(setup, name)
    entry = stage_cache.read(key)
    if entry is None:
        entry = _train(setup, f"source/{name}", rows, training, log)
        stage_cache.write(key, entry)
    head = head_for(setup.pretrained, rows)
    head.load_state_dict({part: entry.weights[_HEAD + part] for part in head.state_dict()})
    return SourceStage(entry.weights, head.to(setup.device), entry.losses[_TASK])


def stored_bytes(setup: Setup, name: str) -> int:
    """Return the size of the source's stage in the cache, or 0 if it is not there."""
    return stage_cache.size_of(_plan(setup, name)[2])


def merge(setup: Setup, log: Log) -> tuple[Body, dict[str, Head]]:
    """Average the stages of the recipe's sources, by their weights. The heads are by task."""
    # A source can be left with no rows once its leaks are removed.
    names = [name for name in setup.recipe.sources if len(setup.data.sources[name])]
    weights = {name: setup.recipe.weights.get(name, 1.0) for name in names}
    body, heads = setup.copy_of(setup.pretrained), {}
    for name in names:
        stage = source_stage(setup, name, log)
        difference.add(body, stage.change, weights[name] / sum(weights.values()))
        heads[f"source/{name}"], log.losses[f"source/{name}"] = stage.head, stage.curve
    return body, heads


def _plan(setup: Setup, name: str) -> tuple[Examples, Training, str]:
    """Work out the stage's rows, its settings and its key in the cache."""
    given = setup.recipe.training
    rows = stage_rows(setup.data.sources[name], given)
    steps = None if given.source_epochs else given.source_steps or _default_steps(setup, rows)
    # Decay would change every embedding row, and all would have to be stored.
    training = setup.training.model_copy(update={"source_steps": steps, "weight_decay": 0.0})
    inputs = {
        "source stage": _VERSION,
        "encoder": [setup.fingerprint, setup.recipe.mode, setup.recipe.fusion],
        "rows": rows.fingerprint,
        "training": training.model_dump(include=_SETTINGS),
    }
    return rows, training, stage_cache.key_of(inputs)


def _default_steps(setup: Setup, rows: Examples) -> int:
    """Choose a length without the target, on which the multi-task stage's default depends."""
    training, length = setup.training, own_stage_length(setup.folder)
    most = training.max_length or math.inf
    words = fmean(min(len(" ".join(texts).split()), most) for texts in rows.texts)
    steps = math.ceil(length.steps[setup.recipe.mode] * min(1, length.words / max(words, 1)))
    return min(steps, _MOST_PASSES * math.ceil(len(rows) / training.source_batch_size))


def _train(
    setup: Setup, name: str, rows: Examples, training: Training, log: Log
) -> stage_cache.Entry:
    body = setup.copy_of(setup.pretrained)
    task = new_task(body, rows, setup.rows(rows))
    task.calibrate(body, setup.precision)
    # The order of the rows must not depend on what this spec calls the source.
    steps = stage_schedule({_TASK: len(rows)}, {}, training, _SEED)
    schedule = [step._replace(task=name) for step in steps]
    rate = training.source_learning_rate or 0
    train(
        body,
        {name: task},
        schedule,
        training,
        rate=rate,
        seed=_SEED,
        log=log,
        resident=setup.resident,
    )
    head = {_HEAD + part: tensor.cpu() for part, tensor in task.head.state_dict().items()}
    weights = {**difference.subtract(body, setup.pretrained), **head}
    return stage_cache.Entry(weights, {_TASK: log.losses[name]})
