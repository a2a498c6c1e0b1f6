"""Packs sequences into blocks of one size, so that a CPU's attention is one batched product."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from taskpick.trainers.encoders.batch import Batch, Packing, end_to_end, real_cells, word_cells
from taskpick.trainers.encoders.tokens import Row

GRAIN = 8
"""Sizes are multiples of this, because oneDNN compiles a kernel for each new shape."""
_SMALL_BLOCK = 64
_ATTENTION_COST = 1 / 400
"""What each further token of its block adds to the cost of a token."""


class Blocks(NamedTuple):
    size: int
    cells: int
    starts: list[int]
    """Each sequence's first cell."""


def collate_packed(rows: Sequence[Row], positions_after: int | None) -> Batch:
    """Pack the sequences into shared blocks, on the CPU.

    `positions_after` is the padding id of a model whose position ids start after it.
    """
    tokens, lengths = end_to_end(rows)
    blocks, longest = pack(lengths.tolist()), int(lengths.max())
    starts, firsts = np.array(blocks.starts), np.cumsum(lengths) - lengths
    owners = np.repeat(np.arange(len(lengths)), lengths)
    positions = np.arange(len(owners)) - firsts[owners]
    token_cells = starts[owners] + positions
    if positions_after is not None:
        # As in the stock model, a padding token that is written out in a text takes no position.
        counted = tokens[0] != positions_after
        so_far = np.cumsum(counted)
        positions = (so_far - (so_far - counted)[firsts][owners]) * counted + positions_after

    # A spare cell repeats the first token, and nothing reads its result.
    cell_tokens = np.zeros(blocks.cells, dtype=np.intp)
    cell_tokens[token_cells] = np.arange(len(owners))
    grid = np.stack([each[cell_tokens] for each in (*tokens, positions)])
    ids, types, places = torch.from_numpy(grid.reshape(3, -1, blocks.size))
    cell_owners = np.full(ids.shape, -1, dtype=np.int16)
    cell_owners.flat[token_cells] = owners
    together = cell_owners[:, :, None] == cell_owners[:, None]
    bias = np.where(together, np.float32(0), np.float32(-np.inf))
    real = real_cells(lengths, round_up(longest))
    cells = starts[:, None] + np.arange(real.shape[1]) * real
    words = word_cells(rows, token_cells)
    return Batch(
        ids,
        types,
        torch.from_numpy(real[:, :longest]),
        len(rows),
        None if words is None else torch.from_numpy(words),
        Packing(places, torch.from_numpy(bias), torch.from_numpy(cells)),
    )


def pack(lengths: Sequence[int]) -> Blocks:
    """Choose a block size, and place the sequences.

    Small blocks leave more cells empty, and large ones waste arithmetic between sequences.
    """
    smallest = round_up(max(lengths))
    order = sorted(range(len(lengths)), key=lengths.__getitem__)
    sizes = range(smallest, max(2 * smallest, _SMALL_BLOCK) + 1, GRAIN)
    return min(
        (_fill(lengths, order, size) for size in sizes),
        key=lambda blocks: blocks.cells * (1 + _ATTENTION_COST * blocks.size),
    )


def round_up(length: int) -> int:
    return length + -length % GRAIN


def _fill(lengths: Sequence[int], order: Sequence[int], size: int) -> Blocks:
    """Fill each block with the longest sequence that still fits, until none does."""
    waiting, sorted_lengths = list(order), [lengths[each] for each in order]
    starts, end = [0] * len(lengths), 0
    while waiting:
        cell, end = end, end + size
        while fitting := bisect_right(sorted_lengths, end - cell):
            starts[waiting.pop(fitting - 1)] = cell
            cell += sorted_lengths.pop(fitting - 1)
    return Blocks(size, end, starts)
