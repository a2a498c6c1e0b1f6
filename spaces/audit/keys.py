"""Keys and hashes identify a row by its text, whatever its case, spacing and punctuation.

Signs, decimal points and comparisons are part of the text.
"""

import hashlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from taskpick.spaces.audit.signs import letters, letters_and_signs
from taskpick.spaces.examples import Texts
from taskpick.spaces.kinds import KINDS, Kind

RowKey = tuple[bytes, ...]


def sentence_key(text: str) -> bytes:
    """Reduce a text to its letters, digits and signs, in lower case."""
    return letters_and_signs(text) or text.encode()


def unsigned_key(text: str) -> bytes:
    return letters(text) or text.encode()


def row_key(kind: Kind, texts: Texts, signs: bool = True) -> RowKey:
    """Return the keys of a row's sentences, sorted so that a pair's order does not matter."""
    if KINDS[kind].shape == "words":
        return (sentence_key(" ".join(texts)) if signs else unsigned_key("".join(texts)),)
    return tuple(sorted(map(sentence_key if signs else unsigned_key, texts)))


def row_hash(kind: Kind, texts: Texts, signs: bool = True) -> str:
    """Return 16 hex digits that stand for a row's text. Runs store these, so they never change."""
    return key_hash(row_key(kind, texts, signs))


def id_hash(name: str) -> str:
    """Return 16 hex digits that stand for a patient's or a document's id."""
    return key_hash((name.encode(),))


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
