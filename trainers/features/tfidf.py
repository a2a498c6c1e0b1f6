"""Computes TF-IDF cosines, over words and over their three-letter pieces."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Self

from taskpick.spaces.examples import Texts
from taskpick.spaces.spec.ensemble import Ensemble
from taskpick.trainers.features.group import FeatureGroup
from taskpick.trainers.features.words import share, words

_RARE = 2
"""Terms in this many training texts or fewer weigh the same as unseen ones. Otherwise a word
that a pair shares would weigh less in training than afterwards."""


def _pieces(text: str) -> list[str]:
    padded = [f" {word} " for word in words(text)]
    return [word[start : start + 3] for word in padded for start in range(len(word) - 2)]


_TERMS: dict[str, Callable[[str], list[str]]] = {"words": words, "pieces": _pieces}


class Tfidf(FeatureGroup):
    texts: int
    counts: dict[str, dict[str, int]]
    """For each sort of term, how many training texts hold each common one."""

    @classmethod
    def build(cls, settings: Ensemble, pairs: Sequence[Texts]) -> Self:
        texts = {text for pair in pairs for text in pair}
        counts = {}
        for sort, terms in _TERMS.items():
            found = Counter(term for text in texts for term in set(terms(text)))
            counts[sort] = {term: n for term, n in sorted(found.items()) if n > _RARE}
        return cls(texts=len(texts), counts=counts)

    def compare(self, first: str, second: str) -> dict[str, float]:
        return {
            sort: _cosine(self._vector(sort, first), self._vector(sort, second)) for sort in _TERMS
        }

    def _vector(self, sort: str, text: str) -> dict[str, float]:
        common = self.counts[sort]
        return {
            term: (1 + math.log(n)) * math.log(1 + self.texts / common.get(term, _RARE))
            for term, n in Counter(_TERMS[sort](text)).items()
        }


def _cosine(first: dict[str, float], second: dict[str, float]) -> float:
    product = sum(weight * second.get(term, 0.0) for term, weight in first.items())
    return min(1.0, share(product, math.hypot(*first.values()) * math.hypot(*second.values())))
