"""Turns tags of any scheme, and the spans of every format that gives offsets, into BIO."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from taskpick.spaces.errors import InputError
from taskpick.spaces.reading.table import shown
from taskpick.spaces.reading.words import sentence_spans, split_words

PREFIXED = re.compile(r"([BIESLU])(?:[-_](.+))?")

# What a character adds to an offset, as Python, JavaScript and BioC count.
_UNITS: tuple[Callable[[str], int], ...] = (
    len,
    lambda character: 1 + (character > "\uffff"),
    lambda character: len(character.encode(errors="surrogatepass")),
)

Piece = tuple[int, int]
"""A start and an end, counted from 0. The end is not included."""
Tagged = tuple[list[str], list[str]]
"""Words and their tags."""


class Span(NamedTuple):
    type: str
    pieces: Sequence[Piece]
    """One, unless the span has gaps."""
    where: str
    """Its place in its file, for a message."""
    text: str | None = None
    """What the offsets should give, where the file says."""
    splits_words: bool = True
    """Whether an offset inside a word divides it, or else takes in the whole word."""


def is_tag(value: str) -> bool:
    """Whether a value is O, or a type with a prefix such as B-."""
    return value == "O" or (len(value) > 2 and PREFIXED.fullmatch(value) is not None)


def to_bio(tags: Iterable[str], keep: Mapping[str, str] | None) -> tuple[str, ...]:
    """Convert BIO, IO, IOBES, BILOU or bare types. `keep` renames some types and drops the rest."""
    result = []
    open_type = None
    for tag in tags:
        match = PREFIXED.fullmatch(tag)
        prefix, found = (match[1], match[2] or "span") if match else ("I", tag)
        name = None if tag in ("O", "o", "0") else found if keep is None else keep.get(found)
        if name is None:
            result.append("O")
        else:
            result.append(f"{'I' if prefix in 'IEL' and found == open_type else 'B'}-{name}")
        open_type = None if name is None or prefix in "ESLU" else found
    return tuple(result)


def tag_classes(rows: Iterable[Sequence[str]]) -> tuple[str, ...]:
    types = sorted({tag[2:] for tags in rows for tag in tags if tag != "O"})
    return ("O", *(f"{prefix}-{name}" for name in types for prefix in "BI"))


def tag_text(text: str, spans: Sequence[Span]) -> Tagged:
    """Cut a text into words and tag them."""
    text, words, tags = _tagged(text, spans)
    return [text[start:end] for start, end in words], tags


def tag_sentences(text: str, spans: Sequence[Span]) -> Iterator[Tagged]:
    """Cut a document into sentences, never inside a span, and tag their words."""
    text, words, tags = _tagged(text, spans)
    sentences = [start for start, _ in sentence_spans(text, eager=True)]
    starts = [
        position
        for position in sorted({bisect_left(words, (start, start)) for start in sentences})
        if 0 < position < len(words) and not tags[position].startswith("I-")
    ]
    for first, last in pairwise([0, *starts, len(words)] if words else []):
        yield [text[start:end] for start, end in words[first:last]], tags[first:last]


def _tagged(text: str, spans: Sequence[Span]) -> tuple[str, list[Piece], list[str]]:
    """Where spans overlap, the shorter is the more specific and wins."""
    text, spans = _aligned(text, spans)
    cuts = sorted({at for span in spans if span.splits_words for p in span.pieces for at in p})
    words = [
        piece
        for _, start, end in split_words(text)
        for piece in pairwise(
            [start, *cuts[bisect_right(cuts, start) : bisect_left(cuts, end)], end]
        )
    ]
    starts, ends = [start for start, _ in words], [end for _, end in words]
    tags = ["O"] * len(words)
    pieces = [(*piece, span.type) for span in spans for piece in _joined(text, span.pieces)]
    for start, end, name in sorted(pieces, key=lambda piece: piece[0] - piece[1]):
        first, last = bisect_right(ends, start), bisect_left(starts, end)
        for position in range(first, last):
            tags[position] = f"{'B' if position == first else 'I'}-{name}"
    return text, words, tags


def _joined(text: str, pieces: Sequence[Piece]) -> list[Piece]:
    """Join the pieces that only spaces divide, since brat breaks a span at a line end."""
    joined = list(pieces[:1])
    for start, end in pieces[1:]:
        if start >= joined[-1][1] and not text[joined[-1][1] : start].strip():
            start = joined.pop()[0]
        joined.append((start, end))
    return joined


def _aligned(text: str, spans: Sequence[Span]) -> tuple[str, Sequence[Span]]:
    """Find the way of counting under which the offsets give each span's own text.

    Tools differ on whether a Windows line end counts once or twice, and on their unit.
    """
    problem = _misfit(text, spans)
    if problem is None:
        return text, spans
    plain = text.replace("\r\n", "\n")
    checkable = all(span.text for span in spans)
    for version in (text, plain, plain.replace("\n", "\r\n")) if checkable else ():
        for unit in _UNITS:
            at = {offset: i for i, offset in enumerate(accumulate(map(unit, version), initial=0))}
            moved = [
                span._replace(pieces=[(at.get(a, -1), at.get(b, -1)) for a, b in span.pieces])
                for span in spans
            ]
            if _misfit(version, moved) is None:
                return version, moved
    raise InputError(f"{problem}. Use the text as it was when it was annotated.")


def _misfit(text: str, spans: Sequence[Span]) -> str | None:
    for span in spans:
        found = " ".join(text[start:end] for start, end in span.pieces)
        if span.text and _letters(found) != _letters(span.text):
            return f"{span.where}: the offsets give {shown(found)}, not {shown(span.text)}"
        for start, end in span.pieces:
            if not 0 <= start <= end <= len(text):
                return f"{span.where}: the span {start}-{end} is outside its text"
    return None


def _letters(text: str) -> str:
    """Reduce a span's text to what tools leave alone. Some drop quotes or spell out line ends."""
    return re.sub(r"\\[nr]|[\s\"']", "", text).casefold()
