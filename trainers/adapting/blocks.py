"""Cuts running text into blocks of token ids, all of one length, so that none needs padding."""

from collections.abc import Iterable
from itertools import islice

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from taskpick.spaces.errors import InputError

_TEXTS_AT_ONCE = 256


def token_blocks(tokenizer: Tokenizer, texts: Iterable[str], length: int) -> NDArray[np.int32]:
    """Return (blocks, length) ids, each with one input's special tokens. The rest is dropped."""
    tokenizer.no_padding()
    tokenizer.no_truncation()
    sample = tokenizer.encode("a")
    text_at = np.flatnonzero(np.array(sample.special_tokens_mask) == 0)
    before, after = sample.ids[: text_at[0]], sample.ids[text_at[-1] + 1 :]
    room = length - len(before) - len(after)

    parts, stream = [np.empty(0, np.int32)], iter(texts)
    while chunk := list(islice(stream, _TEXTS_AT_ONCE)):
        encodings = tokenizer.encode_batch_fast(chunk, add_special_tokens=False)
        parts.append(np.array([token for each in encodings for token in each.ids], np.int32))
    tokens = np.concatenate(parts)
    count = len(tokens) // room
    if count < 2:
        raise InputError(
            f"the notes hold {len(tokens):,} tokens, and two blocks need {2 * room:,}. "
            "Give more notes, or lower --max-length."
        )
    blocks = np.empty((count, length), np.int32)
    blocks[:, : len(before)], blocks[:, len(before) + room :] = before, after
    blocks[:, len(before) : len(before) + room] = tokens[: count * room].reshape(count, room)
    return blocks
