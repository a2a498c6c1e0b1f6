"""The first trials, which are spread evenly because nothing is known yet."""

import numpy as np

from taskpick.search.sampling.axes import Floats
from taskpick.search.sampling.domain import Domain
from taskpick.search.sampling.history import History

_BALANCE = 1.5
"""How much more it matters that a source is on half the time than that two are uncorrelated."""


def balanced_point(
    domain: Domain, history: History, encoder: int, rng: np.random.Generator
) -> Floats:
    """The untried point that leaves the design's columns closest to balanced and orthogonal."""
    tried = _columns(domain, history.points)
    products = tried.T @ tried

    def evenness(points: Floats) -> Floats:
        columns = _columns(domain, points)
        overlap = ((columns @ products) * columns).sum(axis=1)
        return np.asarray(-overlap - 1e9 * history.repeats(points))

    return domain.climb(evenness, domain.random(128, rng, [encoder]), steps=10)


def _columns(domain: Domain, points: Floats) -> Floats:
    axes = [(domain.encoder_column, domain.encoder), *domain.setting_columns()]
    return np.hstack(
        [
            np.full((len(points), 1), _BALANCE),
            2 * domain.switches(points) - 1,
            *(axis.circle(points[:, column]) for column, axis in axes),
        ]
    )
