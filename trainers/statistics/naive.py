"""Provides baselines that need no encoder, which any model should beat."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from taskpick.spaces.examples import Examples, Predictions, Texts
from taskpick.spaces.kinds import Form
from taskpick.spaces.spec.ensemble import Ensemble
from taskpick.trainers.features.tfidf import Tfidf

Predict = Callable[[Sequence[Texts]], list[Any]]


class Naive(NamedTuple):
    name: str
    fit: Callable[[Examples], Predict]

    def predict(self, train: Examples, examples: Examples) -> Predictions:
        """Fit to `train` and predict `examples`. The chosen class or tag gets probability 1."""
        labels = self.fit(train)(examples.texts)
        if examples.form.label == "score":
            return np.array(labels, np.float32)
        return np.asarray(np.hstack(labels)[:, None] == examples.classes, np.float32)


def _tfidf_cosine(train: Examples) -> Predict:
    group = Tfidf.build(Ensemble(), train.texts)
    return lambda texts: list(group.table(texts).mean(axis=1))


def _commonest_class(train: Examples) -> Predict:
    [(commonest, _)] = Counter(train.gold).most_common(1)
    return lambda texts: [commonest] * len(texts)


def _commonest_tags(train: Examples) -> Predict:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for words, tags in zip(train.texts, train.gold, strict=True):
        for word, tag in zip(words, tags, strict=True):
            counts[word.lower()][tag] += 1
    known = {word: tags.most_common(1)[0][0] for word, tags in counts.items()}
    return lambda texts: [tuple(known.get(word.lower(), "O") for word in row) for row in texts]


def _text_length(train: Examples) -> Predict:
    points = [(len(text), 1) for (text,) in train.texts]
    slope, level = np.linalg.lstsq(points, train.gold)[0]
    return lambda texts: [float(slope * len(text) + level) for (text,) in texts]


def naive_baseline(form: Form) -> Naive:
    match form.label:
        case "score" if form.shape == "pair":
            return Naive("TF-IDF cosine", _tfidf_cosine)
        case "score":
            return Naive("text length", _text_length)
        case "class":
            return Naive("commonest class", _commonest_class)
        case "tags":
            return Naive("each word's commonest tag", _commonest_tags)
