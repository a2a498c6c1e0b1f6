"""Splits a text into words and sentences, for training and prediction alike."""

from itertools import pairwise
from typing import NamedTuple

import regex

from taskpick.spaces.reading.cells import clean

# Thai, Lao, Burmese, Khmer, kana and Han, which are written without spaces.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"
_LETTER = rf"[[\p{{L}}\p{{N}}_]--[{_UNSPACED}]]"
# Sinhala and Persian write joiners inside words, and word processors leave soft hyphens there.
_MARK = r"[\p{M}\u200c\u200d\u2060\xad]"
WORD = regex.compile(rf"(?V1){_LETTER}(?:{_LETTER}+|{_MARK})*|[^\s\0\x1c-\x1f\ufeff]{_MARK}*")

EAGER_END = regex.compile(
    r"\n\s*\n|\n(?![a-z(])|\r(?![\na-z(])|(?<=[.!?])\s+(?=[A-Z])|[\u3002\uff01\uff1f]"
)
SENTENCE_END = regex.compile(
    # Notes are wrapped by hand, so a line ends a sentence only before a gap, bullet or heading.
    r"\n\s*\n|\n(?=\s*+(?:\d{1,2}[.)] |[-*#•\uf0b7] |\p{Lu}[\w /]{1,30}:))"
    # A full stop ends none after an initial, a title or an item's number.
    r"|[.?!](?=\s++[\p{Lu}\p{Lo}\[(])(?<!(?:\b[A-Za-z]|\b(?:Dr|Mrs?|Ms|vs)|(?m:^)[ \t]*\d\d?)\.)"
    r"|[\u3002\uff01\uff1f\u0964\u061f]"
)


class Word(NamedTuple):
    text: str
    """As a model sees it, with its accents composed."""
    start: int
    end: int
    """Offsets count the characters of the text as it was given. The end is not included."""


def split_words(text: str) -> list[Word]:
    """Find a text's words.

    A punctuation mark is a word, and so is each character of a script without spaces. A combining
    mark belongs to the word before it.
    """
    return [Word(clean(match[0]), *match.span()) for match in WORD.finditer(text)]


def sentence_spans(text: str, *, eager: bool = False) -> list[tuple[int, int]]:
    """Give the start and end of each sentence, without the white space around it.

    `eager` also cuts after abbreviations and at most line ends. Annotated documents are cut so,
    and the rows of stored runs depend on it.
    """
    ends = [match.end() for match in (EAGER_END if eager else SENTENCE_END).finditer(text)]
    return [
        (end - len(piece.lstrip()), start + len(piece.rstrip()))
        for start, end in pairwise([0, *ends, len(text)])
        if (piece := text[start:end]).strip()
    ]
