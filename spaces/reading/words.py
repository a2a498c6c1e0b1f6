"""Splits a text into the words that are tagged, in training and in prediction alike."""

from typing import NamedTuple

import regex

from taskpick.spaces.reading.cells import clean

# Thai, Lao, Burmese, Khmer, kana and Han, which are written without spaces.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"
_LETTER = rf"[[\p{{L}}\p{{N}}_]--[{_UNSPACED}]]"
# Sinhala and Persian write joiners inside words, and word processors leave soft hyphens there.
_MARK = r"[\p{M}\u200c\u200d\u2060\xad]"
_WORD = regex.compile(rf"(?V1){_LETTER}(?:{_LETTER}+|{_MARK})*|[^\s\0\x1c-\x1f\ufeff]{_MARK}*")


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
    return [Word(clean(match[0]), *match.span()) for match in _WORD.finditer(text)]
