"""This module decides whether a row is a near copy of another.

Two sentences are close if they differ only by accents, a leading label such as "Q: ", and a few
typos and changed words. A row is close to another if each of its sentences is.

Some data sets are built from close rows on purpose: SICK swaps single words, and clinical orders
fill in templates. So a close row is a *variant*, and no copy, if it changes a negation or its
changes are ones that the indexed rows themselves make. Variants count as copies only where a data
set has far more of them than the indexed rows have among each other.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from rapidfuzz.distance import OSA, Levenshtein

from taskpick.spaces.audit.keys import sentence_key
from taskpick.spaces.audit.tiles import TileIndex
from taskpick.spaces.examples import Texts

_FEWEST_WORDS = 4
"""In a shorter text, a changed word makes another term."""
_FEWEST_WORDS_IN_ROW = 7
_WORDS_PER_EDIT = 12
_SHORTEST_TYPO = 4
"""In a shorter word, a changed letter makes another word."""
_TEMPLATE_TIES = 3
_USUAL_ROWS = 20_000
"""At most this many indexed rows show what changes are usual."""

_WORD = re.compile(r"[^\W_]+")
_APOSTROPHE = re.compile("['\u2019]")
_LABEL = re.compile(r"\W*\w{1,12}( \d{1,3})? ?:\s+(?=\S)")
_ACCENT = re.compile("[\u0300-\u036f]")
_DIGITS = re.compile(r"\d+")
_NEGATION = re.compile(
    "no|not|non|nor|never|none|nobody|nothing|without|cannot|denies|denied"
    "|(is|are|was|were|do|does|did|has|have|had|ca|wo|could|should|would)nt"
)

Phrase = tuple[str, ...]


@dataclass(frozen=True)
class _Sentence:
    words: tuple[str, ...]
    letters: str
    unlabelled: "_Sentence | None"
    """The rest of a sentence that starts with a label."""

    def phrase(self, position: int) -> Phrase:
        """Return a word between its neighbours, with every number read as 0."""
        around = ("", *self.words, "", "")[position : position + 3]
        return tuple(word if word.isalpha() else _DIGITS.sub("0", word) for word in around)


class _Match(NamedTuple):
    row: int
    changes: int
    is_variant: bool


class NearIndex:
    """Indexes distinct rows, each a tuple of sentences, to find near copies of them."""

    def __init__(self, rows: Sequence[Texts]) -> None:
        self._rows = rows
        self._tiles = TileIndex([*map(_tile_text, rows)])

    def copies(self, rows: Sequence[Texts]) -> dict[int, list[int]]:
        """Map each position in `rows` that is a near copy to the indexed rows that it copies."""
        close = dict(self._close(rows, own=False))
        variants = sum(all(match.is_variant for match in found) for found in close.values())
        # The margin keeps a handful of variants from counting where the usual share is near 0.
        flooded = variants >= 5 and variants > len(rows) * (3 * self._close_share + 0.05)
        copied = {
            position: [match.row for match in found if flooded or not match.is_variant]
            for position, found in close.items()
        }
        return {position: found for position, found in copied.items() if found}

    def pairs(self) -> list[tuple[int, int]]:
        """Return the pairs of indexed rows of which one is a near copy of the other."""
        return [
            (position, match.row)
            for position, found in self._close(self._rows, own=True)
            for match in found
            if not match.is_variant
        ]

    @cached_property
    def _close_share(self) -> float:
        """The share of indexed rows that are close to another of them."""
        rows = self._rows[:2000]
        return sum(1 for _ in self._close(rows, own=True)) / len(rows)

    @cached_property
    def _usual(self) -> Counter[Phrase]:
        """How many indexed rows hold each word and each phrase."""
        return Counter(each for row in self._rows[:_USUAL_ROWS] for each in _phrases(row))

    def _close(self, rows: Sequence[Texts], own: bool) -> Iterator[tuple[int, list[_Match]]]:
        """Yield positions with the rows they are close to. `own` says that `rows` are indexed."""
        for position, candidates in self._tiles.candidates([*map(_tile_text, rows)]):
            ours = [*map(_sentence, rows[position])]
            itself = (position,) if own else ()
            tried = (self._match(ours, row, itself) for row in candidates if row not in itself)
            found = [match for match in tried if match]
            if not found:
                continue
            fewest = min(match.changes for match in found)
            if fewest and sum(match.changes == fewest for match in found) >= _TEMPLATE_TIES:
                found = [match._replace(is_variant=True) for match in found]
            yield position, found

    def _match(self, ours: list[_Sentence], row: int, itself: tuple[int, ...]) -> _Match | None:
        theirs = [*map(_sentence, self._rows[row])]
        if len(ours) != len(theirs):
            return None
        for order in (theirs, theirs[::-1])[: len(theirs)]:
            if all(map(_may_be_close, ours, order)):
                aligned = [*map(_without_lone_label, ours, order)]
                if match := self._compare(aligned, row, (row, *itself)):
                    return match
        return None

    def _compare(
        self, aligned: list[tuple[_Sentence, _Sentence]], row: int, apart: tuple[int, ...]
    ) -> _Match | None:
        """Count the changed words, unless the sentences are not close."""
        changed: list[Phrase] = []
        negated = False
        in_row = sum(max(len(ours.words), len(theirs.words)) for ours, theirs in aligned)
        for ours, theirs in aligned:
            if ours.letters == theirs.letters:
                continue
            typos, changes = 0, []
            for edit in Levenshtein.editops(ours.words, theirs.words):
                new = "" if edit.tag == "insert" else ours.words[edit.src_pos]
                old = "" if edit.tag == "delete" else theirs.words[edit.dest_pos]
                if _is_slip(new, old) and not self._is_usual((new,), apart):
                    typos += 1
                else:
                    changes.append(ours.phrase(edit.src_pos))
                    negated |= bool(_NEGATION.fullmatch(new) or _NEGATION.fullmatch(old))
            words = max(len(ours.words), len(theirs.words))
            too_short = words < _FEWEST_WORDS or in_row < _FEWEST_WORDS_IN_ROW
            if max(typos, len(changes)) > _most_edits(words) or (changes and too_short):
                return None
            changed += changes
        usual = bool(changed) and all(self._is_usual(phrase, apart) for phrase in changed)
        return _Match(row, len(changed), negated or usual)

    def _is_usual(self, phrase: Phrase, apart: tuple[int, ...]) -> bool:
        """Tell whether an indexed row holds the phrase, apart from the given rows."""
        count = self._usual[phrase]
        if 0 < count <= len(apart):
            count -= sum(phrase in _phrases(self._rows[row]) for row in apart if row < _USUAL_ROWS)
        return count > 0


def _unaccented(text: str) -> str:
    return text if text.isascii() else _ACCENT.sub("", unicodedata.normalize("NFKD", text))


def _tile_text(row: Texts) -> bytes:
    return b"\0%b\0\0" % b"\0".join([sentence_key(_unaccented(text)) or b"\0" for text in row])


@lru_cache(maxsize=1 << 14)
def _sentence(text: str) -> _Sentence:
    words = tuple(_WORD.findall(_APOSTROPHE.sub("", _unaccented(text).casefold())))
    label = _LABEL.match(text) if ":" in text else None
    rest = text[label.end() :] if label else None
    return _Sentence(words, "".join(words) or text, None if rest is None else _plain(rest))


def _plain(text: str) -> _Sentence:
    return _sentence(text.replace(":", " "))


def _phrases(row: Texts) -> set[Phrase]:
    return {
        each
        for sentence in map(_sentence, row)
        for position, word in enumerate(sentence.words)
        for each in ((word,), sentence.phrase(position))
    }


def _most_edits(words: int) -> int:
    """Return how many words of a sentence may change. As many again may have a typo."""
    return 1 + words // _WORDS_PER_EDIT


def _may_be_close(ours: _Sentence, theirs: _Sentence) -> bool:
    """Rule out most candidates quickly."""
    most = 2 * _most_edits(len(ours.words) + 2) + 2 * bool(ours.unlabelled or theirs.unlabelled)
    edits = Levenshtein.distance(ours.words, theirs.words, score_cutoff=most)
    return edits <= most or ours.letters == theirs.letters


def _without_lone_label(ours: _Sentence, theirs: _Sentence) -> tuple[_Sentence, _Sentence]:
    """Take off a label that only one has. Two labels may differ in meaning, so they stay."""
    if (ours.unlabelled and theirs.unlabelled) or ours.words[:1] == theirs.words[:1]:
        return ours, theirs
    return ours.unlabelled or ours, theirs.unlabelled or theirs


def _is_slip(new: str, old: str) -> bool:
    """Tell whether one letter was added, lost, changed or swapped with its neighbour."""
    long_enough = max(len(new), len(old)) >= _SHORTEST_TYPO
    return long_enough and (new + old).isalpha() and OSA.distance(new, old, score_cutoff=1) == 1
