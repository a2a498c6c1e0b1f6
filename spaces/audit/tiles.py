"""A tile index finds, in bulk, the few rows that a text could be a near copy of.

Each indexed row is cut into zones, and its tiles are the rarest run of four bytes in each zone.
A small edit spoils only the tiles that it touches, so a near copy still holds many of them.
Counting the shared tiles of all rows at once is one product of sparse matrices.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

_TILE_BYTES = 4
_MOST_TILES = 16
_LEAST_SHARE = 0.3
_MOST_CANDIDATES = 8
_CHUNK_ROWS = 2000


class TileIndex:
    """Indexes rows that are given as bytes, each at least one tile long."""

    def __init__(self, rows: Sequence[bytes]) -> None:
        # Tables of a fixed size would cost a small index more than all its other work.
        self._bits = bits = min(22, sum(map(len, rows)).bit_length() + 3)
        counts = np.zeros(1 << bits, np.int64)
        for _, chunk in _chunks(rows):
            np.add.at(counts, _codes(chunk, bits)[0], 1)
        tiles = sparse.vstack(
            [_rarest_tiles(chunk, counts, bits) for _, chunk in _chunks(rows)], "csr"
        )
        # A tile that very many rows have tells them apart no better, and would cost the most.
        holders = np.bincount(tiles.indices, minlength=len(counts))
        self._is_tile = (holders > 0) & (holders <= max(200, len(rows) // 25))
        tiles.data *= self._is_tile[tiles.indices]
        tiles.eliminate_zeros()
        self._tile_counts = np.diff(tiles.indptr)
        self._holders = tiles.T.tocsr()

    def candidates(self, rows: Sequence[bytes]) -> Iterator[tuple[int, list[int]]]:
        """Yield each position in `rows` that has candidates, with those, likeliest first."""
        for start, chunk in _chunks(rows):
            codes, lengths = _codes(chunk, self._bits)
            owners = np.repeat(np.arange(len(chunk)), lengths)
            known = self._is_tile[codes]
            marks = _marks(owners[known], codes[known], (len(chunk), 1 << self._bits))
            hits = (marks @ self._holders).tocoo()
            share = hits.data / self._tile_counts[hits.col]
            enough = share >= _LEAST_SHARE
            row, candidate, share = hits.row[enough], hits.col[enough], share[enough]
            ranked = candidate[np.lexsort((candidate, -share, row))]
            positions, counts = np.unique(row, return_counts=True)
            firsts = np.cumsum(counts) - counts
            lasts = firsts + np.minimum(counts, _MOST_CANDIDATES)
            for position, first, last in np.column_stack([positions, firsts, lasts]).tolist():
                yield start + position, ranked[first:last].tolist()


def _chunks(rows: Sequence[bytes]) -> Iterator[tuple[int, Sequence[bytes]]]:
    for start in range(0, len(rows), _CHUNK_ROWS):
        yield start, rows[start : start + _CHUNK_ROWS]


def _codes(rows: Sequence[bytes], bits: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Hash every run of four bytes. Return the codes, row after row, and how many each row has."""
    joined = b"".join(rows)
    runs = np.ndarray(len(joined) - _TILE_BYTES + 1, "<u4", joined, strides=(1,))
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    straddling = np.cumsum(lengths)[:-1, None] - np.arange(1, _TILE_BYTES)
    codes = np.delete(runs, straddling.ravel()) * np.uint32(0x9E3779B1) >> (32 - bits)
    return codes.astype(np.int64), lengths - _TILE_BYTES + 1


def _rarest_tiles(rows: Sequence[bytes], counts: NDArray[np.int64], bits: int) -> sparse.csr_array:
    codes, lengths = _codes(rows, bits)
    zones = np.clip(lengths // 2, 1, _MOST_TILES)
    owners = np.repeat(np.arange(len(rows)), zones)
    zone = np.arange(len(owners)) - (np.cumsum(zones) - zones)[owners]
    starts = (np.cumsum(lengths) - lengths)[owners] + zone * lengths[owners] // zones[owners]
    rarest = np.minimum.reduceat(counts[codes] << bits | codes, starts)
    return _marks(owners, rarest % (1 << bits), (len(rows), 1 << bits))


def _marks(
    owners: NDArray[np.int64], codes: NDArray[np.int64], shape: tuple[int, int]
) -> sparse.csr_array:
    """Return a (rows, codes) matrix with 1 where a row has a code."""
    ones = np.ones(len(codes), np.bool_)
    return sparse.csr_array((ones, (owners, codes)), shape).astype(np.int8)
