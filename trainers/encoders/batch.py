"""Collates rows on the host into the tensors that a forward pass takes.

A batch is a grid of cells, (blocks, size). In the padded layout each sequence has a block of its
own. In the packed one, which the fast path uses on a CPU, sequences share blocks.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from taskpick.trainers.encoders.tokens import Row
from taskpick.trainers.hardware.devices import send

Indices = NDArray[np.intp]


class Packing(NamedTuple):
    positions: Tensor
    """(blocks, size): each cell's position id."""
    bias: Tensor
    """(blocks, size, size): added to attention scores, it keeps the sequences apart."""
    cells: Tensor
    """(sequences, longest rounded up): each sequence's cells, padded with its first."""


class Batch(NamedTuple):
    ids: Tensor
    """(blocks, size)."""
    types: Tensor
    """(blocks, size)."""
    mask: Tensor
    """(sequences, longest): true at each sequence's tokens."""
    rows: int
    words: Tensor | None = None
    """For the `words` reading, the cell of each word's first token."""
    packing: Packing | None = None
    passages: Tensor | None = None
    """Where some text is in passages, (rows, vectors in a row): how many sequences each pools."""

    @property
    def starts(self) -> Tensor:
        """(sequences,): each sequence's first cell."""
        if self.packing:
            return self.packing.cells[:, 0]
        return torch.arange(0, self.ids.numel(), self.ids.shape[1], device=self.ids.device)

    def by_sequence(self, states: Tensor) -> Tensor:
        """Turn (cells, width) into (sequences, longest, width), with finite values as padding."""
        if self.packing:
            return pick(states, self.packing.cells[:, : self.mask.shape[1]])
        return torch.unflatten(states, 0, self.mask.shape).masked_fill(~self.mask[..., None], 0)


def pick(states: Tensor, cells: Tensor) -> Tensor:
    """Take the given cells of (cells, width), giving (*cells.shape, width)."""
    return states.index_select(0, cells.flatten()).view(*cells.shape, -1)


def collate_padded(rows: Sequence[Row], pad_id: int, device: torch.device) -> Batch:
    """Give each sequence a block, padded on the right."""
    tokens, lengths = end_to_end(rows)
    real = real_cells(lengths, int(lengths.max()))
    grid = np.zeros((3, *real.shape), dtype=np.int64)
    grid[0], grid[2] = pad_id, real
    grid[:2, real] = tokens
    ids, types, mask = send(grid, device)
    words = word_cells(rows, np.flatnonzero(real))
    return Batch(ids, types, mask.bool(), len(rows), None if words is None else send(words, device))


def word_cells(rows: Sequence[Row], token_cells: Indices) -> Indices | None:
    """Find each word's cell, given each token's. Rows that are not read as words have none."""
    if rows[0].words is None:
        return None
    starts = np.cumsum([0, *(row.tokens for row in rows[:-1])])
    words = np.concatenate([start + row.words for start, row in zip(starts, rows, strict=True)])
    cells: Indices = token_cells[words]
    return cells


def end_to_end(rows: Sequence[Row]) -> tuple[NDArray[np.int64], Indices]:
    """Return all ids above all types, (2, tokens), and each sequence's length."""
    sequences = [sequence for row in rows for sequence in row.sequences]
    lengths = np.array([sequence.shape[1] for sequence in sequences])
    return np.concatenate(sequences, axis=1, dtype=np.int64), lengths


def real_cells(lengths: Indices, size: int) -> NDArray[np.bool_]:
    return np.arange(size) < lengths[:, None]
