"""What a cell's text means: a number, a missing value, a column's name."""

import math
import re
import unicodedata
from typing import Any

_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")
_NO_NUMBER = re.compile(r"|-+|\.|\?|n/?a|n\.a\.|<na>|nan|null|none|\\n|#[a-z/0]+[!?]?")
_SPACES = str.maketrans({"\xa0": " ", "\u202f": " ", "\ufeff": None, "\x00": None})
_SURROGATE = re.compile("[\ud800-\udfff]")
_WORD = re.compile(r"\w+|[^\w\s]")


def clean(text: str) -> str:
    """Without stray spaces, and with one spelling for accents and no-break spaces."""
    if text.isascii() and "\x00" not in text:
        return text.strip()
    text = _SURROGATE.sub("\ufffd", text.translate(_SPACES))
    return unicodedata.normalize("NFC", text).strip()


def number(cell: Any) -> float | None:
    if not isinstance(cell, str) or len(cell) > 40:
        return None
    text = unicodedata.normalize("NFKC", cell).strip().replace("\u2212", "-")
    if not _NUMBER.fullmatch(text):
        return None
    value = float(text.replace(",", "."))
    return value if math.isfinite(value) else None


def means_no_number(cell: str) -> bool:
    """Whether, in a column of numbers, this is how a program or a person leaves one out."""
    return _NO_NUMBER.fullmatch(cell.strip().casefold()) is not None


def name_key(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold())) or name.strip()


def find_words(text: str) -> list[re.Match[str]]:
    """The words of running text for `tagging`, each punctuation mark on its own."""
    return list(_WORD.finditer(text))
