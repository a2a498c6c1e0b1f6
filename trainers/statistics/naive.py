"""Predictions that need no encoder, which any model should beat."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from taskpick.spaces.examples import Examples, Texts
from taskpick.spaces.kinds import Form
from taskpick.spaces.spec.ensemble import Ensemble
from taskpick.trainers.features.tfidf import Tfidf

Predict = Callable[[Sequence[Texts]], list[Any]]


class Naive(NamedTuple):
    name: str
    fit: Callable[[Examples], Predict]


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
    line = np.polynomial.Polynomial.fit([len(text) for (text,) in train.texts], train.gold, 1)
    return lambda texts: [float(line(len(text))) for (text,) in texts]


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
