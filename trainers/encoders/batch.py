"""Sequences laid end to end. Every index is worked out on the host, so a GPU is never asked."""

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from taskpick.trainers.encoders.devices import send


class Batch:
    def __init__(self, sequences: Sequence[NDArray[np.int32]], device: torch.device) -> None:
        self.device = device
        self.ids, self.types = np.concatenate(sequences, axis=1, dtype=np.int64)
        self.lengths = np.array([sequence.shape[1] for sequence in sequences])
        self.starts = np.cumsum(self.lengths) - self.lengths
        self.longest = int(self.lengths.max())
        self.owners = np.repeat(np.arange(len(sequences)), self.lengths)
        """Each token's sequence."""
        self.positions = np.arange(len(self.ids)) - self.starts[self.owners]

    def moved(self, starts: NDArray[np.intp], longest: int) -> Self:
        """For padding states in which the sequences start elsewhere. Call it before any use."""
        other = copy.copy(self)
        other.starts, other.longest = starts, longest
        return other

    @cached_property
    def real(self) -> NDArray[np.bool_]:
        """(sequences, longest): which cells of the padded layout hold a token."""
        return np.arange(self.longest) < self.lengths[:, None]

    @cached_property
    def padding_bias(self) -> Tensor:
        """(sequences, 1, longest): added to attention scores, it hides the padding."""
        return send(hiding(self.real[:, None]), self.device)

    def pad(self, states: Tensor) -> Tensor:
        """(tokens, width) -> (sequences, longest, width). The padding holds arbitrary values."""
        return states.index_select(0, self._cell_tokens).view(*self.real.shape, -1)

    def unpad(self, states: Tensor) -> Tensor:
        return states.flatten(0, 1).index_select(0, self._token_cells)

    def pick(self, states: Tensor, tokens: NDArray[np.intp]) -> Tensor:
        return states.index_select(0, send(tokens, self.device))

    def mean(self, states: Tensor) -> Tensor:
        """(tokens, width) -> (sequences, width)."""
        shares = (self.real / self.lengths[:, None]).astype(np.float32)
        with torch.autocast("cpu", enabled=False):
            return (send(shares[:, None], self.device) @ self.pad(states.float()))[:, 0]

    @cached_property
    def _cell_tokens(self) -> Tensor:
        tokens = self.starts[:, None] + np.arange(self.longest) * self.real
        return send(tokens.ravel(), self.device)

    @cached_property
    def _token_cells(self) -> Tensor:
        return send(np.flatnonzero(self.real), self.device)


def hiding(visible: NDArray[np.bool_]) -> NDArray[np.float32]:
    """An additive attention mask."""
    return np.where(visible, np.float32(0), np.float32(-np.inf))
