"""Predicts sealed rows on a worker: with a stored member, or a baseline made for the purpose."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from taskpick.spaces.examples import Examples, Predictions
from taskpick.spaces.recipe import Recipe
from taskpick.spaces.search_data import SearchData
from taskpick.trainers.encoders.inference import infer
from taskpick.trainers.learners.engine import Engine
from taskpick.trainers.learners.member import load_member
from taskpick.trainers.learners.outcome import TrialRequest
from taskpick.trainers.stages.samples import probe_rows
from taskpick.trainers.steps.task import new_task

_PENALTIES = np.logspace(-3, 3, 13)
"""In units of the mean squared length of a centred feature vector."""


class Tested(NamedTuple):
    predictions: dict[str, Predictions]
    """By the name of the set; empty if training failed."""
    validation: float | None = None
    has_fitted_head: bool = False


def stored(engine: Engine, member: Path, sets: Mapping[str, Examples]) -> Tested:
    loaded = load_member(member, engine.device)
    return Tested({name: loaded.predict(examples.texts) for name, examples in sets.items()})


def trained(
    engine: Engine, request: TrialRequest, data: SearchData, sets: Mapping[str, Examples]
) -> Tested:
    """Train a recipe as a trial would, and predict with its fold models."""
    outcome = engine.run(request, data)
    if outcome.member_files is None:
        return Tested({})
    with tempfile.TemporaryDirectory(prefix="taskpick-") as scratch:
        for name, content in outcome.member_files.items():
            Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
            Path(scratch, name).write_bytes(content)
        return stored(engine, Path(scratch), sets)._replace(validation=outcome.score)


def untrained(
    engine: Engine, recipe: Recipe, data: SearchData, sets: Mapping[str, Examples]
) -> Tested:
    """Predict with the encoder as it is: by its cosine or its own head, if it has either.

    Otherwise it could only guess, so a ridge regression is fitted to its frozen features.
    """
    training = recipe.training.model_copy(update={"epochs": 0, "target_in_stage": False})
    recipe = recipe.model_copy(update={"training": training})
    if (tested := trained(engine, TrialRequest(recipe, 0), data, sets)).predictions:
        return tested

    from sklearn.linear_model import RidgeCV  # Here, because most workers never need it.

    setup, rows = engine.setup(recipe, data), probe_rows(data.train)
    task = new_task(setup.pretrained, rows, setup.rows(rows))

    def features(examples: Examples) -> Predictions:
        found = infer(setup.pretrained, setup.rows(examples), task.head.combine)
        return np.asarray(found.cpu().numpy())

    inputs, labels = features(rows), np.concatenate(task.targets)
    ridge = RidgeCV(_PENALTIES * max(float(inputs.var(axis=0).sum()), 1e-12))
    ridge.fit(inputs, np.eye(len(rows.classes))[labels] if rows.classes else labels)

    def predict(examples: Examples) -> Predictions:
        outputs = np.asarray(ridge.predict(features(examples)), dtype=np.float32)
        if not rows.classes:
            return outputs
        positive = np.maximum(outputs, 1e-6)
        return np.asarray(positive / positive.sum(axis=1, keepdims=True))

    return Tested({name: predict(each) for name, each in sets.items()}, has_fitted_head=True)
