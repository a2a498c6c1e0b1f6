"""This module finds rows that two data sets share, as exact or as near copies."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

from taskpick.spaces.audit.keys import RowKey, key_hash, row_hash, row_key, sentence_key
from taskpick.spaces.audit.near import NearIndex
from taskpick.spaces.examples import Examples, Texts
from taskpick.spaces.kinds import KINDS, Kind

__all__ = ["Copies", "find_copies", "row_hash", "row_key", "sentence_key"]

MOST_ROWS_COMPARED = 50_000
"""A larger target is not searched for near copies of its own rows: the cost grows as the square."""


@dataclass(frozen=True)
class Copies:
    """Holds the positions of rows that copy another data set's. No row is in both lists."""

    exact: list[int]
    near: list[int]

    @property
    def positions(self) -> list[int]:
        return sorted(self.exact + self.near)


def find_copies(examples: Examples, among: Examples) -> Copies:
    """Find the rows of `examples` that are exact or near copies of rows of `among`."""
    return RowSet([Rows.of(among.kind, among.texts)]).copies(
        Rows.of(examples.kind, examples.texts)
    )[0]


@dataclass(frozen=True)
class Rows:
    """Holds the texts of some rows with their keys, which take too long to compute twice."""

    kind: Kind
    texts: Sequence[Texts]
    keys: Sequence[RowKey]

    @classmethod
    def of(cls, kind: Kind, texts: Sequence[Texts]) -> "Rows":
        return cls(kind, texts, [row_key(kind, row) for row in texts])

    def take(self, positions: Sequence[int]) -> "Rows":
        return Rows(
            self.kind, [self.texts[i] for i in positions], [self.keys[i] for i in positions]
        )

    def sentences(self, position: int) -> Texts:
        row = self.texts[position]
        return (" ".join(row),) if KINDS[self.kind].shape == "words" else row


class RowSet:
    """Holds the distinct rows of some data, in which to look for copies."""

    def __init__(self, parts: Iterable[Rows]) -> None:
        self._parts = list(parts)
        self.keys = {key for part in self._parts for key in part.keys}

    def copies(self, rows: Rows) -> tuple[Copies, dict[int, list[RowKey]]]:
        """Find the copies among `rows`, and for each the keys of the rows that it copies."""
        exact = {position: [key] for position, key in enumerate(rows.keys) if key in self.keys}
        near: dict[int, list[RowKey]] = {}
        rest = [position for position in range(len(rows.keys)) if position not in exact]
        if rest and self.keys and len(rows.keys[0]) == len(next(iter(self.keys))):
            keys, index = self._near
            found = index.copies([*map(rows.sentences, rest)])
            near = {rest[place]: [keys[i] for i in copied] for place, copied in found.items()}
        return Copies(list(exact), list(near)), exact | near

    def near_pairs(self) -> list[tuple[RowKey, RowKey]]:
        """Return the pairs of these rows of which one is a near copy of the other."""
        keys, index = self._near
        return [(keys[a], keys[b]) for a, b in index.pairs()]

    @cached_property
    def _near(self) -> tuple[list[RowKey], NearIndex]:
        spellings: dict[RowKey, Texts] = {}
        for part in self._parts:
            for position, key in enumerate(part.keys):
                spelling = part.sentences(position)
                spellings[key] = min(spelling, spellings.get(key, spelling))
        # In the order of their hashes, so that nothing depends on the order of a file.
        keys = sorted(spellings, key=key_hash)
        return keys, NearIndex([spellings[key] for key in keys])


@dataclass(frozen=True)
class Overlap:
    """Says what a source has in common with the target."""

    leaked: Copies
    near_left_in: int
    """Near copies that do not count as leaks."""
    by_split: dict[str, int]
    shared_sentences: int
    """Distinct target sentences in the source's other rows."""


class TargetIndex:
    """Holds the rows and sentences of every target split."""

    def __init__(self, splits: Mapping[str, Rows]) -> None:
        self._rows = splits
        self._splits = {name: RowSet([rows]) for name, rows in splits.items()}

    def repeats(self) -> dict[str, int]:
        """Count the distinct rows that two splits have in common, where they have any."""
        counts = {
            f"{a} and {b}": len(self._splits[a].keys & self._splits[b].keys)
            for a, b in combinations(self._splits, 2)
        }
        return {names: count for names, count in counts.items() if count}

    def near_repeats(self) -> dict[str, int]:
        """Count the rows of one split that nearly copy an earlier split's, where there are any."""
        counts = {
            f"{a} and {b}": len(self._splits[a].copies(self._rows[b])[0].near)
            for a, b in combinations(self._splits, 2)
            if len(self._rows[a].keys) <= MOST_ROWS_COMPARED
        }
        return {names: count for names, count in counts.items() if count}

    def shared_with_training(self) -> dict[str, tuple[int, int]]:
        """Count each split's sentences that training has too, and the pairs that hold them.

        Pairs that are repeated whole are left to `repeats`.
        """
        train = self._splits["train"].keys
        seen = {sentence for key in train for sentence in key if sentence}
        counts = {}
        for name, rows in self._rows.items():
            if sharing := [k for k in rows.keys if k not in train and not seen.isdisjoint(k)]:
                shared = seen.intersection(sentence for key in sharing for sentence in key)
                counts[name] = len(shared), len(sharing)
        return counts

    def overlap(self, source: Rows, near_leaks: bool) -> Overlap:
        """Compare a source with every split. `near_leaks` says whether near copies are leaks."""
        copies, copied = self._all.copies(source)
        leaked = copies if near_leaks else Copies(copies.exact, [])
        positions = set(leaked.positions)
        by_split = Counter(
            name
            for position in leaked.positions
            for name, split in self._splits.items()
            if not split.keys.isdisjoint(copied[position])
        )
        shared = self._sentences.intersection(
            sentence
            for position, key in enumerate(source.keys)
            if position not in positions
            for sentence in key
        )
        return Overlap(leaked, len(copies.near) - len(leaked.near), dict(by_split), len(shared))

    @cached_property
    def _all(self) -> RowSet:
        return RowSet(self._rows.values())

    @cached_property
    def _sentences(self) -> set[bytes]:
        return {sentence for key in self._all.keys for sentence in key}
