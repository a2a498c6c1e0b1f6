"""Tags in any scheme, and spans given by offsets, as BIO."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

PREFIXED = re.compile(r"([BIESLU])(?:[-_](.+))?")


class Span(NamedTuple):
    start: int
    end: int
    type: str


def to_bio(tags: Iterable[str], keep: Mapping[str, str] | None) -> tuple[str, ...]:
    """From BIO, IO, IOBES, BILOU or bare types. `keep` renames some types and drops the rest."""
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


def tag_words(words: Sequence[re.Match[str]], spans: Iterable[Span]) -> list[str]:
    """A tag for each word. Where spans overlap, the shorter is the more specific and wins."""
    starts, ends = [word.start() for word in words], [word.end() for word in words]
    tags = ["O"] * len(words)
    for span in sorted(spans, key=lambda span: span.start - span.end):
        first, last = bisect_right(ends, span.start), bisect_left(starts, span.end)
        for position in range(first, last):
            tags[position] = f"{'B' if position == first else 'I'}-{span.type}"
    return tags
