"""Packs sequences into blocks of one size, so that a CPU's attention is one batched product."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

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
