"""Gives `predict.py` a linear model's share of the outputs, from hashed words and letters."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

Terms = dict[int, float]


class Ngrams:
    def __init__(self, folder: Path, settings: dict[str, Any]) -> None:
        self.settings, self._arrays = settings, dict(np.load(folder / settings["ngrams"]))
        self._places = {
            sort: {key: at for at, key in enumerate(self._arrays[f"{sort}/hashes"].tolist())}
            for sort in ("words", "letters")
        }
        self._rarest = {sort: self._arrays[f"{sort}/idf"].max(initial=1) for sort in self._places}

    def __call__(self, texts: Sequence[str]) -> Any:
        by_word = self.settings["label"] == "tags"
        found = (
            _contexts(texts) if by_word else (_phrases(each, self.settings, 2) for each in texts)
        )
        words = [self._weighed("words", each) for each in found]
        letters = [self._weighed("letters", _letters(text)) for text in texts]
        if self.settings["texts"] == 1:
            rows = zip(words, letters, strict=True)
            return np.array([self._times("words", a) + self._times("letters", b) for a, b in rows])
        first, second = words
        shared = {key: min(first[key], second[key]) for key in first.keys() & second.keys()}
        own = ({key: each[key] for key in each.keys() - shared.keys()} for each in words)
        total = sum(self._times("words", each, at) for at, each in enumerate([shared, *own]))
        if "weights/overlap" in self._arrays:
            overlap = [sum(a[key] * b.get(key, 0) for key in a) for a, b in (words, letters)]
            total = total + overlap @ self._arrays["weights/overlap"]
        return np.array([total])

    def _weighed(self, sort: str, terms: Iterable[str]) -> Terms:
        """Give TF-IDF of unit length. An unseen term weighs as the rarest seen one does."""
        places, idf = self._places[sort], self._arrays[f"{sort}/idf"]
        found = {
            key: (1 + np.log(count)) * (idf[places[key]] if key in places else self._rarest[sort])
            for key, count in Counter(
                _hash(term) % self.settings["hashes"] for term in terms
            ).items()
        }
        length = np.linalg.norm([*found.values()])
        return {key: value / length for key, value in found.items()}

    def _times(self, sort: str, terms: Terms, part: int = 0) -> Any:
        places, weights = self._places[sort], self._arrays.get(f"weights/{sort}")
        known = [key for key in terms if key in places]
        if weights is None or not known:
            return np.zeros(len(self.settings["biases"]))
        rows = weights[[part * len(places) + places[key] for key in known]]
        return [terms[key] for key in known] @ rows


class KeySentence:
    """Scores each sentence's phrases, and gives a text the soft maximum of its sentences."""

    def __init__(self, folder: Path, settings: dict[str, Any]) -> None:
        self.settings, self._arrays = settings, dict(np.load(folder / settings["ngrams"]))
        self._places = {key: at for at, key in enumerate(self._arrays["hashes"].tolist())}

    def __call__(self, texts: Sequence[str]) -> Any:
        [text] = texts
        ends = [end for _, end in self.settings["find"](self.settings["sentence_end"], text)]
        sentences = [text[a:b] for a, b in pairwise([0, *ends, len(text)]) if text[a:b].strip()]
        scores = np.array([*map(self._score, sentences or [""])])
        return np.logaddexp.reduce(scores, keepdims=True) - np.log(len(scores))

    def _score(self, sentence: str) -> Any:
        keys = (
            _hash(each) % self.settings["hashes"] for each in _phrases(sentence, self.settings, 3)
        )
        counts = Counter(self._places[key] for key in keys if key in self._places)
        emphasis = self._arrays["emphasis"][[*counts]]
        weighed = emphasis * [*counts.values()]
        return (
            weighed / (np.linalg.norm(weighed) or 1) * emphasis @ self._arrays["weights"][[*counts]]
        )


def _phrases(text: str, settings: dict[str, Any], longest: int) -> list[str]:
    words, sizes = re.findall(settings["term"], text.lower()), range(1, longest + 1)
    return [" ".join(words[at : at + n]) for n in sizes for at in range(len(words) - n + 1)]


def _letters(text: str) -> list[str]:
    words = [f" {word} " for word in text.lower().split()]
    return [w[at : at + n] for w in words for n in (3, 4, 5) for at in range(len(w) - n + 1)]


def _contexts(words: Sequence[str]) -> Iterable[list[str]]:
    def form(word: str) -> str:
        kinds = ("0" if c.isdigit() else "A" if c.isupper() else "-a"[c.isalpha()] for c in word)
        return re.sub(r"(.)\1+", r"\1", "".join(kinds))

    row = ["", "", *words, "", ""]
    return (
        [f"{by} {row[at + by].lower()}" for by in (-2, -1, 0, 1, 2)]
        + [f"form {by} {form(row[at + by])}" for by in (-1, 0, 1)]
        for at in range(2, len(words) + 2)
    )


@lru_cache(200_000)
def _hash(term: str) -> int:
    """Give the size of the signed 32-bit MurmurHash3, as scikit-learn does."""

    def turned(value: int, by: int) -> int:
        return ((value % 2**32) << by | (value % 2**32) >> (32 - by)) % 2**32

    data, state = term.encode(), 0
    for at in range(0, len(data), 4):
        block = int.from_bytes(data[at : at + 4], "little")
        state ^= turned(block * 0xCC9E2D51, 15) * 0x1B873593 % 2**32
        if at + 4 <= len(data):
            state = (turned(state, 13) * 5 + 0xE6546B64) % 2**32
    state ^= len(data)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        state = (state ^ state >> shift) * factor % 2**32
    return min(state, 2**32 - state)
