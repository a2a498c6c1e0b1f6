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
from taskpick.trainers.export.student import new_pairs
from taskpick.trainers.outcome import TrialOutcome, TrialRequest
from taskpick.trainers.shelf import difference
from taskpick.trainers.training.stage import Stage
from taskpick.trainers.training.trial import run_trial

ORDERED = {
    "snli": ("contradiction", "neutral", "entailment"),
    "mqp": ("0", "1"),
    "rqe": ("false", "true"),
    "qqp_sample": ("0", "1"),
}
"""Sources whose classes run from unlike to alike."""

_SYNONYMS = {"supports": "entailment", "refutes": "contradiction", "true": "1", "false": "0"}
_NEW_PAIRINGS = 400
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
    for each in (plain, nearest_rows, classes_as_scores, doubled_merge, class_heads, new_pairings)
}


def _meanings(examples: Examples) -> list[str]:
    return [_SYNONYMS.get(name.lower(), name.lower()) for name in examples.classes]


def _one_fold(data: SearchData, train: Examples, scored: Examples) -> SearchData:
    fold = Fold(tuple(range(len(train))), tuple(range(len(scored))))
    return replace(data, train=train, validation=scored, folds=(fold,))
