"""Texts as token ids, without padding."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tokenizers import Encoding, Tokenizer

from taskpick.spaces.examples import Texts
from taskpick.spaces.kinds import KINDS, Kind
from taskpick.spaces.recipe import Mode

Reading = Literal["together", "apart", "words"]
"""A pair as one sequence, each text as its own, or running words that each get a label."""

_CHUNK = 2048  # The tokenizer's own objects are large, so few are alive at once.


class Row(NamedTuple):
    sequences: tuple[NDArray[np.int32], ...]
    """Each (2, tokens): token ids above token type ids."""
    words: NDArray[np.intp] | None = None
    """For the `words` reading, each word's first token, counted through all the sequences."""

    @property
    def tokens(self) -> int:
        return sum(sequence.shape[1] for sequence in self.sequences)


def reading_of(kind: Kind, mode: Mode) -> Reading:
    shape = KINDS[kind].shape
    if shape == "words":
        return "words"
    return "together" if (shape, mode) == ("pair", "cross") else "apart"


def tokenize(
    tokenizer: Tokenizer, texts: Sequence[Texts], reading: Reading, max_length: int
) -> list[Row]:
    tokenizer.no_padding()
    tokenizer.enable_truncation(max_length)
    if reading != "words":
        return [Row(tuple(map(_ids, row))) for row in _encode(tokenizer, texts, reading)]
    rows: list[Row] = []
    for chunk in _chunks(texts):
        encodings = tokenizer.encode_batch([" ".join(words) for words in chunk])
        rows += map(_align, chunk, encodings)
    return rows


def count_longer(
    tokenizer: Tokenizer, texts: Sequence[Texts], reading: Reading, max_length: int
) -> int:
    if reading == "words":
        return 0
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return sum(max(map(len, row)) > max_length for row in _encode(tokenizer, texts, reading))


def _chunks(texts: Sequence[Texts]) -> Iterator[Sequence[Texts]]:
    return (texts[start : start + _CHUNK] for start in range(0, len(texts), _CHUNK))


def _encode(
    tokenizer: Tokenizer, texts: Sequence[Texts], reading: Reading
) -> Iterator[tuple[Encoding, ...]]:
    for chunk in _chunks(texts):
        columns = (
            [[tuple(row) for row in chunk]] if reading == "together" else zip(*chunk, strict=True)
        )
        yield from zip(*(tokenizer.encode_batch_fast(list(c)) for c in columns), strict=True)


def _ids(encoding: Encoding) -> NDArray[np.int32]:
    return np.array([encoding.ids, encoding.type_ids], dtype=np.int32)


def _align(words: Texts, encoding: Encoding) -> Row:
    """Match by character offsets, which every tokenizer gives whatever it does with spaces.

    A word of which the tokenizer keeps nothing is read at the token after it.
    """
    windows = [encoding, *encoding.overflowing]
    special = np.concatenate([window.special_tokens_mask for window in windows])
    ends = np.array([end for window in windows for _, end in window.offsets])
    pieces = np.flatnonzero(special == 0)
    starts = np.cumsum([0, *(len(word) + 1 for word in words)])[:-1]
    found = np.searchsorted(ends[pieces], starts, side="right")
    return Row(tuple(map(_ids, windows)), np.append(pieces, len(ends) - 1)[found])
