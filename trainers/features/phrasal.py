"""Measures how alike two texts are as strings."""

from collections.abc import Hashable, Sequence
from difflib import SequenceMatcher
from typing import Self

from rapidfuzz.distance import LCSseq, Levenshtein, Postfix, Prefix

from taskpick.spaces.examples import Texts
from taskpick.spaces.spec.ensemble import Ensemble
from taskpick.trainers.features.group import FeatureGroup
from taskpick.trainers.features.word_lists import read_wordnet
from taskpick.trainers.features.words import containment, content_words, jaccard, share, words

_SAME_STEM = 0.75
"""Words align when their common prefix is at least this share of the longer one."""
_ENDINGS = (("", ""), ("s", ""), ("es", ""), ("ies", "y"), ("ed", ""), ("ed", "e"), ("ing", ""))


class Phrasal(FeatureGroup):
    senses: dict[str, list[str]]
    """The WordNet synsets of each word. Words that share one are synonyms."""

    @classmethod
    def build(cls, settings: Ensemble, pairs: Sequence[Texts]) -> Self:
        return cls(senses=read_wordnet(settings.wordnet) if settings.wordnet else {})

    def compare(self, first: str, second: str) -> dict[str, float]:
        # Ratcliff/Obershelp depends on the order of its arguments.
        a, b = sorted((words(first), words(second)))
        text_a, text_b = " ".join(a), " ".join(b)
        runs = SequenceMatcher(None, a, b, autojunk=False)
        shorter, longer = sorted((len(a), len(b)))
        content = content_words(first), content_words(second)
        aligned = self._aligned(*content), self._aligned(*reversed(content))
        return {
            **{f"word_{n}grams": jaccard(_grams(a, n), _grams(b, n)) for n in (1, 2, 3)},
            **{
                f"character_{n}grams": jaccard(_grams(text_a, n), _grams(text_b, n)) for n in (3, 5)
            },
            "word_containment": containment(set(a), set(b)),
            "character_edits": Levenshtein.normalized_similarity(text_a, text_b),
            "word_edits": Levenshtein.normalized_similarity(a, b),
            "ratcliff_obershelp": runs.ratio(),
            "longest_run": share(runs.find_longest_match().size, shorter),
            "longest_subsequence": LCSseq.normalized_similarity(a, b),
            "common_prefix": Prefix.normalized_similarity(text_a, text_b),
            "common_suffix": Postfix.normalized_similarity(text_a, text_b),
            "length_ratio": share(shorter, longer),
            "least_aligned": min(aligned),
            "most_aligned": max(aligned),
        }

    def _aligned(self, these: list[str], those: list[str]) -> float:
        """Give the share of `these` with the same word, stem or sense in `those`."""
        others = set(those)
        other_senses = {sense for word in others for sense in self._senses(word)}
        found = sum(
            word in others
            or not other_senses.isdisjoint(self._senses(word))
            or any(Prefix.normalized_similarity(word, other) >= _SAME_STEM for other in others)
            for word in these
        )
        return share(found, len(these))

    def _senses(self, word: str) -> set[str]:
        """Look a word up by its possible base forms, since WordNet lists only those."""
        bases = (word.removesuffix(end) + base for end, base in _ENDINGS if word.endswith(end))
        return {sense for base in bases for sense in self.senses.get(base, ())}


def _grams(items: Sequence[str], n: int) -> set[Hashable]:
    return set(zip(*(items[start:] for start in range(n)), strict=False))
