"""Finding the same text in two data sets, whatever its case, punctuation and spacing."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import combinations

from taskpick.spaces.examples import Examples, Texts
from taskpick.spaces.kinds import Kind

RowKey = tuple[bytes, ...]

_NOT_ALPHANUMERIC = bytes(code for code in range(128) if not chr(code).isalnum())
_NOT_WORD = re.compile(r"[\W_]+")


def sentence_key(text: str) -> bytes:
    if text.isascii():
        key = text.encode().lower().translate(None, _NOT_ALPHANUMERIC)
    else:
        key = _NOT_WORD.sub("", unicodedata.normalize("NFKC", text).casefold()).encode()
    return key or text.encode()


def row_key(kind: Kind, texts: Texts) -> RowKey:
    """The row's sentences, in no particular order."""
    if kind == "tagging":
        return (sentence_key("".join(texts)),)
    return tuple(sorted(map(sentence_key, texts)))


@dataclass(frozen=True)
class Overlap:
    leaked: list[int]
    """Positions of the source's rows that are in the target."""
    by_split: dict[str, int]
    shared_sentences: int
    """Distinct target sentences in the source's other rows."""


class TargetIndex:
    """The rows and sentences of every target split."""

    def __init__(self, splits: Mapping[str, Iterable[RowKey]]) -> None:
        self._rows = {name: set(keys) for name, keys in splits.items()}
        self._sentences = {key for rows in self._rows.values() for row in rows for key in row}

    def repeats(self) -> dict[str, int]:
        """How many distinct rows two splits have in common, where they have any."""
        counts = {
            f"{a} and {b}": len(self._rows[a] & self._rows[b])
            for a, b in combinations(self._rows, 2)
        }
        return {names: count for names, count in counts.items() if count}

    def overlap(self, source: Examples) -> Overlap:
        leaked = []
        by_split: Counter[str] = Counter()
        shared: set[bytes] = set()
        for position, texts in enumerate(source.texts):
            key = row_key(source.kind, texts)
            if self._sentences.isdisjoint(key):
                continue
            if splits := [name for name, rows in self._rows.items() if key in rows]:
                leaked.append(position)
                by_split.update(splits)
            else:
                shared.update(self._sentences.intersection(key))
        return Overlap(leaked, dict(by_split), len(shared))
