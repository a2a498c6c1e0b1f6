"""Linear peers. The penalty is chosen by cross-validation on the training rows, except for tags."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction import FeatureHasher
from sklearn.feature_extraction.text import TfidfTransformer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_union
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import safe_sparse_dot

from quality_support import frozen
from quality_support.scoring import E5, ENTAILMENT, encoder_for, labels, score
from quality_support.targets import Split, texts_of

Features = Callable[[Split], list[Any]]
"""Gives matrices with a line for each training row and then each test row, or for each word."""

_INVERSE_PENALTIES = (0.1, 1, 10, 100)
_THRESHOLDS = (0.5, 0.45, 0.4, 0.35, 0.3, 0.2, 0.1)
"""For sets of classes, where one half leaves the rare ones unpredicted."""


def ngrams(split: Split) -> list[Any]:
    if split.target.kind == "tagging":
        counts = FeatureHasher(2**16, input_type="string", alternate_sign=False)
        words = counts.transform(_word_features(split))
        train = words[: len(labels(split, split.train))]
        return [TfidfTransformer().fit(train).transform(words)[:, train.getnnz(0) > 0]]
    letters = (3, 5) if split.target.spaced else (1, 3)
    model = make_union(
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True),
        TfidfVectorizer(analyzer="char_wb", ngram_range=letters, sublinear_tf=True),
    ).fit([text for row in split.train for text in texts_of(row)])
    sides = zip(*map(texts_of, split.train + split.test), strict=True)
    return _compared([sparse.csr_array(normalize(model.transform(side))) for side in sides])


def vectors(split: Split) -> list[Any]:
    if split.target.kind == "tagging":
        return [normalize(frozen.word_vectors(split, encoder_for(split)).astype(np.float32))]
    encoders = {encoder_for(split)} | (set() if split.target.long else {encoder_for(split, E5)})
    return [
        part for name in sorted(encoders) for part in _compared(frozen.text_vectors(split, name))
    ]


def both(split: Split) -> list[Any]:
    return ngrams(split) + vectors(split)


def entailment(split: Split) -> list[Any]:
    return [frozen.pair_logits(split, encoder_for(split, ENTAILMENT))]


def cosine(split: Split) -> float:
    first, second = frozen.text_vectors(split, encoder_for(split))[:, len(split.train) :]
    return score(split, (first * second).sum(1))


def fitted(features: Features, split: Split) -> float:
    parts, gold = features(split), labels(split, split.train)
    if split.target.kind == "tagging":
        words = sparse.hstack([sparse.csr_array(part) for part in parts], "csr", np.float32)
        model = LogisticRegression(C=30, max_iter=200).fit(words[: len(gold)], gold)
        return score(split, model.predict(words[len(gold) :]))
    train, test = np.split(_coordinates(parts, len(gold)), [len(gold)])
    kind, folds = split.target.kind, KFold(5, shuffle=True, random_state=0)
    method = "predict_proba" if kind == "multi_label" else "predict"
    tried = []
    for model in (_model(kind, each) for each in _INVERSE_PENALTIES):
        held = cross_val_predict(model, train, gold, cv=folds, method=method)
        for cut in _THRESHOLDS if kind == "multi_label" else [None]:
            tried.append((score(split, _decided(held, cut), split.train), model, cut))
    _, model, cut = max(tried, key=lambda each: each[0])
    return score(split, _decided(getattr(model.fit(train, gold), method)(test), cut))


def _decided(outputs: np.ndarray, threshold: float | None) -> np.ndarray:
    return outputs if threshold is None else (outputs > threshold).astype(int)


def _model(kind: str, inverse_penalty: float) -> Any:
    if kind == "similarity":
        return Ridge(1 / inverse_penalty)
    model = LogisticRegression(C=inverse_penalty, class_weight="balanced", max_iter=1000)
    return OneVsRestClassifier(model) if kind == "multi_label" else model


def _compared(sides: Any) -> list[Any]:
    if len(sides) == 1:
        return [sides[0]]
    first, second = sides
    product = first * second
    return [first, second, product, abs(first - second), product.sum(1)[:, None]]


def _coordinates(parts: list[Any], rows: int) -> np.ndarray:
    """Give the parts equal variance, in a basis of the `rows` training rows.

    A penalised linear model lies in their span, so it is the same there, and far quicker to fit.
    """
    products = 0
    for part in parts:
        dots = safe_sparse_dot(part, part[:rows].T, dense_output=True).astype(float)
        dots -= dots[:rows].mean(0)
        dots -= dots.mean(1, keepdims=True)
        products += dots / (dots.diagonal().mean() or 1) / len(parts)
    values, directions = np.linalg.eigh(products[:rows])
    kept = values > 1e-4
    return products @ directions[:, kept] / np.sqrt(values[kept])


def _word_features(split: Split) -> Iterator[list[str]]:
    for row in split.train + split.test:
        words = ["", "", *(word.lower() for word in row["tokens"]), "", ""]
        for at, word in enumerate(row["tokens"], 2):
            marked = f"<{words[at]}>"
            yield [
                *(f"{step} {words[at + step]}" for step in range(-2, 3)),
                *(marked[i : i + 3] for i in range(len(marked) - 2)),
                *(f"case {step} {_case(row['tokens'], at - 2 + step)}" for step in (-1, 0, 1)),
                f"end {word[-4:]}",
            ]


def _case(words: list[str], at: int) -> tuple[bool, ...]:
    word = words[at] if 0 <= at < len(words) else ""
    return word.istitle(), word.isupper(), word.isalpha()
