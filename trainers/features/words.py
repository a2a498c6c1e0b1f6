"""Splits text into words, and measures the overlap of two collections."""

import re
from collections.abc import Hashable, Set

WORD = re.compile(r"\d+(?:\.\d+)?|[^\W\d_]+")

STOP_WORDS = frozenset(
    {
        *("a", "an", "and", "are", "as", "at", "be", "been", "by", "for", "from", "had", "has"),
        *("have", "in", "is", "it", "its", "of", "on", "or", "s", "that", "the", "this", "to"),
        *("was", "were", "will", "with"),
    }
)


def words(text: str) -> list[str]:
    """Split a text into numbers and runs of letters, in lower case."""
    return WORD.findall(text.lower())


def content_words(text: str) -> list[str]:
    return [word for word in words(text) if word not in STOP_WORDS]


def share(part: float, whole: float) -> float:
    return part / whole if whole else 0.0


def jaccard(first: Set[Hashable], second: Set[Hashable]) -> float:
    return share(len(first & second), len(first | second))


def containment(first: Set[Hashable], second: Set[Hashable]) -> float:
    """Give the share of the smaller set that lies in the larger."""
    return share(len(first & second), min(len(first), len(second)))
