"""Keys and hashes identify a row by its text, whatever its case, punctuation and spacing."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from taskpick.spaces.examples import Texts
from taskpick.spaces.kinds import KINDS, Kind

RowKey = tuple[bytes, ...]

_NOT_ALPHANUMERIC = bytes(code for code in range(128) if not chr(code).isalnum())
_NOT_WORD = re.compile(r"[\W_]+")


def sentence_key(text: str) -> bytes:
    """Reduce a text to its letters and digits, in lower case."""
    if text.isascii():
        key = text.encode().lower().translate(None, _NOT_ALPHANUMERIC)
    else:
        key = _NOT_WORD.sub("", unicodedata.normalize("NFKC", text).casefold()).encode()
    return key or text.encode()


def row_key(kind: Kind, texts: Texts) -> RowKey:
    """Return the keys of a row's sentences, sorted so that a pair's order does not matter."""
    if KINDS[kind].shape == "words":
        return (sentence_key("".join(texts)),)
    return tuple(sorted(map(sentence_key, texts)))


def row_hash(kind: Kind, texts: Texts) -> str:
    """Return 16 hex digits that stand for a row's text. Runs store these, so they never change."""
    return key_hash(row_key(kind, texts))


def key_hash(key: RowKey) -> str:
    return _digest(key).hex()


def key_numbers(keys: Iterable[RowKey]) -> NDArray[np.uint64]:
    """Return the keys' hashes as numbers."""
    return np.frombuffer(b"".join(map(_digest, keys)), ">u8").astype(np.uint64)


def lots(numbers: NDArray[np.uint64], seed: int) -> NDArray[np.uint64]:
    """Draw a lot for each number, which depends only on that number and the seed.

    This is the output function of SplitMix64. Stored runs rely on it, so it never changes.
    """
    mixed = numbers + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    drawn: NDArray[np.uint64] = mixed ^ (mixed >> np.uint64(31))
    return drawn


def _digest(key: RowKey) -> bytes:
    return hashlib.blake2b(b"\0".join(key), digest_size=8).digest()
