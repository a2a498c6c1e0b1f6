"""Changes to how sources are used, kept here for as long as the benchmark does not support them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from sklearn.feature_extraction.text import TfidfVectorizer

from taskpick.spaces.examples import Examples
from taskpick.spaces.recipe import Recipe
from taskpick.spaces.search_data import Fold, SearchData
from taskpick.spaces.spec.training import Training
from taskpick.trainers.encoders.body import Body
from taskpick.trainers.encoders.inference import infer
from taskpick.trainers.export.student import new_pairs
from taskpick.trainers.learners import trial
from taskpick.trainers.learners.outcome import TrialOutcome, TrialRequest
from taskpick.trainers.learners.trial import run_trial
from taskpick.trainers.screening.probe import probe
from taskpick.trainers.stages import difference
from taskpick.trainers.stages.setup import Setup
from taskpick.trainers.stages.source_stage import merge
from taskpick.trainers.stages.stage import Stage, stage_tasks
from taskpick.trainers.steps.loop import Log, train
from taskpick.trainers.steps.schedule import stage_schedule
from taskpick.trainers.steps.task import Task

ORDERED = {
    "snli": ("contradiction", "neutral", "entailment"),
    "mqp": ("0", "1"),
    "rqe": ("false", "true"),
    "qqp_sample": ("0", "1"),
}
"""Sources whose classes run from unlike to alike."""

_SYNONYMS = {"supports": "entailment", "refutes": "contradiction", "true": "1", "false": "0"}
_NEW_PAIRINGS = 400
_HEAD_PENALTY = 30
_TEACHERS = (
    Recipe(encoder="sentence-transformers/all-MiniLM-L6-v2", mode="bi"),
    Recipe(encoder="intfloat/e5-small-v2", mode="bi"),
    Recipe(encoder="cross-encoder/ms-marco-MiniLM-L6-v2", mode="cross"),
)


def plain(request: TrialRequest, data: SearchData) -> TrialOutcome:
    return run_trial(request, data)


def nearest_rows(request: TrialRequest, data: SearchData) -> TrialOutcome:
    """Keep the quarter of each source whose words are nearest the target's."""

    def nearest(source: Examples) -> Examples:
        whole_target = " ".join(map(" ".join, data.train.texts))
        vectors = TfidfVectorizer().fit_transform([whole_target, *map(" ".join, source.texts)])
        closeness = (vectors[1:] @ vectors[0].T).toarray()[:, 0]
        return source.take(np.sort(np.argsort(-closeness)[: max(len(source) // 4, 200)]))

    sources = {name: nearest(rows) for name, rows in data.sources.items()}
    return run_trial(request, replace(data, sources=sources))


def classes_as_scores(request: TrialRequest, data: SearchData) -> TrialOutcome:
    sources = {
        name: Examples("similarity", rows.texts, [float(ORDERED[name].index(x)) for x in rows.gold])
        for name, rows in data.sources.items()
    }
    return run_trial(request, replace(data, sources=sources))


def doubled_merge(request: TrialRequest, data: SearchData) -> TrialOutcome:
    """Go twice as far along the mean of the stages' changes."""
    add = difference.add
    with patch.object(difference, "add", lambda body, change, share: add(body, change, 2 * share)):
        return run_trial(request, data)


def class_heads(request: TrialRequest, data: SearchData) -> TrialOutcome:
    """Start the target's head from the mean of the sources' heads that have all its classes."""
    ours, start = _meanings(data.train), Stage.start

    def from_heads(stage: Stage, task: Any, *rest: Any) -> None:
        start(stage, task, *rest)
        theirs = {f"source/{name}": _meanings(rows) for name, rows in data.sources.items()}
        weights = [
            stage.heads[name].weight.data[[classes.index(each) for each in ours]]
            for name, classes in theirs.items()
            if ours and set(ours) <= set(classes)
        ]
        if weights:
            task.head.weight.data = torch.stack(weights).mean(0)

    with patch.object(Stage, "start", from_heads):
        return run_trial(request, data)


def ranked_merge(request: TrialRequest, data: SearchData) -> TrialOutcome:
    """Weigh the stages by their places in the probe's ranking, such as 4, 3, 2 and 1."""

    def probed(name: str) -> float:
        setup = Setup.of(request.recipe.model_copy(update={"sources": (name,)}), data, "cpu", {})
        return probe(setup, merge(setup, Log())[0])

    order = sorted(request.recipe.sources, key=probed)
    weights = {name: float(place) for place, name in enumerate(order, start=1)}
    recipe = request.recipe.model_copy(update={"weights": weights})
    return run_trial(replace(request, recipe=recipe), data)


def replay(request: TrialRequest, data: SearchData) -> TrialOutcome:
    """Follow every second step of fine-tuning with one on a source, under its stage's head."""
    setup = Setup.of(request.recipe, data, "cpu", {})
    body, heads = merge(setup, Log())
    sources = {
        name: replace(t, head=heads[name]) for name, t in stage_tasks(setup, body, ()).items()
    }

    def with_sources(body: Body, tasks: Any, steps: Any, training: Training, **rest: Any) -> None:
        sizes = {name: len(task.rows) for name, task in sources.items()}
        shorter = training.model_copy(update={"source_steps": len(steps) // 2})
        mixed = list(steps)
        for place, step in enumerate(stage_schedule(sizes, {}, shorter, request.seed)):
            mixed.insert(3 * place + 1, step)
        train(body, tasks | sources, mixed, training, **rest)

    with patch.object(trial, "train", with_sources):
        return run_trial(request, data)


def head_first(request: TrialRequest, data: SearchData) -> TrialOutcome:
    """Fit the head to the frozen features before fine-tuning both (Kumar et al. 2022)."""
    start = Stage.start

    def fitted(stage: Stage, task: Task, body: Body, *rest: Any) -> None:
        start(stage, task, body, *rest)
        features = infer(body, task.rows).clone()
        targets = torch.from_numpy(np.concatenate(task.targets))
        optimiser = torch.optim.LBFGS(task.head.parameters(), line_search_fn="strong_wolfe")

        def loss() -> torch.Tensor:
            optimiser.zero_grad()
            penalty = _HEAD_PENALTY * task.head.weight.square().sum()
            total = task.head.loss(features, targets) + penalty
            total.backward()
            return total

        optimiser.step(loss)
        optimiser.zero_grad()

    with patch.object(Stage, "start", fitted):
        return run_trial(request, data)


def new_pairings(request: TrialRequest, data: SearchData) -> TrialOutcome:
    """Add new pairings of the target's texts, model-labelled by the default encoders' mean."""
    train = data.train
    made = new_pairs(train.texts, request.seed)[:_NEW_PAIRINGS]
    # A trial needs labels to score against, though only its predictions are used here.
    asked = Examples(train.kind, made, list(np.resize(train.gold, len(made))))
    teaching = _one_fold(data, train, asked)
    taught = [run_trial(replace(request, recipe=each), teaching).predictions for each in _TEACHERS]
    labels = [*train.gold, *np.mean(taught, axis=0).tolist()]
    larger = Examples(train.kind, [*train.texts, *made], labels)
    return run_trial(request, _one_fold(data, larger, data.scored))


IDEAS: dict[str, Callable[[TrialRequest, SearchData], TrialOutcome]] = {
    each.__name__: each
    for each in (
        *(plain, nearest_rows, classes_as_scores, doubled_merge, class_heads),
        *(ranked_merge, replay, head_first, new_pairings),
    )
}


def _meanings(examples: Examples) -> list[str]:
    return [_SYNONYMS.get(name.lower(), name.lower()) for name in examples.classes]


def _one_fold(data: SearchData, train: Examples, scored: Examples) -> SearchData:
    fold = Fold(tuple(range(len(train))), tuple(range(len(scored))))
    return replace(data, train=train, validation=scored, folds=(fold,))
