"""The terms of the score model, and how large each is expected to be."""

from dataclasses import dataclass

import numpy as np

from taskpick.search.sampling.axes import Floats
from taskpick.search.sampling.domain import Domain

_MOST_PAIRED = 12
"""Only this many sources get pair terms, which keeps the model small with 50 sources."""

_SOURCE_FIRMNESS = 2.0
"""Low, because often one source does much and the rest do nothing."""


@dataclass(frozen=True)
class Block:
    """Terms that share a prior."""

    width: int
    variance: float
    """Relative to that of a source's effect."""
    firmness: float
    """How many observed terms it takes to move `variance` halfway."""


class Features:
    """Source effects, settings, pairs of sources, and diminishing returns.

    With several encoders, each also has its own copy of the effects and the settings.
    """

    def __init__(self, domain: Domain, encoders: int, relevance: Floats) -> None:
        self._domain = domain
        self._copies = encoders if encoders > 1 else 0
        sources = len(domain.sources)
        paired = np.argsort(-relevance, kind="stable")[:_MOST_PAIRED]
        self._first, self._second = (paired[side] for side in np.triu_indices(len(paired), 1))
        widths = [axis.basis(np.zeros(1)).shape[1] for axis in domain.settings]
        settings = [Block(width, 4.0, 1.0) for width in widths]
        shared = 0.5 if self._copies else 1.0
        self.blocks = [
            *[Block(1, shared, _SOURCE_FIRMNESS)] * sources,
            *settings,
            *[Block(1, 0.5, _SOURCE_FIRMNESS)] * (sources * self._copies),
            Block(len(self._first), 3.0 / max(len(paired), 4), 4.0),
            Block(1, 4.0, 1.0),
            *[Block(width, 2.0, 1.0) for width in widths] * self._copies,
        ]

    def __call__(self, points: Floats) -> Floats:
        domain = self._domain
        switches = domain.switches(points)
        centred = switches - 0.5
        settings = [axis.basis(points[:, column]) for column, axis in domain.setting_columns()]
        is_encoder = [domain.encoders(points)[:, None] == each for each in range(self._copies)]
        return np.hstack(
            [
                centred,
                *settings,
                *(centred * mask for mask in is_encoder),
                centred[:, self._first] * centred[:, self._second],
                1 / (1 + switches.sum(axis=1, keepdims=True)),
                *(basis * mask for mask in is_encoder for basis in settings),
            ]
        )
