"""Describes the points that a search may try.

A point is a row of numbers: 0 or 1 for each source, then the encoder's position, then one number
for each other setting. A set of recipes is therefore a matrix of shape (points, `Domain.width`).
"""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

Floats = NDArray[np.float64]

_GRID = np.linspace(0, 1, 9)
Flags = NDArray[np.bool_]

ENCODER = "encoder"


@dataclass(frozen=True)
class Choice:
    """Encodes a categorical parameter as the position of its value."""

    name: str
    distribution: CategoricalDistribution

    def encode(self, value: Any) -> float:
        return self.distribution.to_internal_repr(value)

    def decode(self, position: float) -> Any:
        return self.distribution.choices[int(position)]

    def grid(self) -> Floats:
        return np.arange(len(self.distribution.choices), dtype=np.float64)

    def random(self, count: int, rng: np.random.Generator) -> Floats:
        return rng.choice(self.grid(), count)

    def bins(self, positions: Floats) -> Floats:
        return np.asarray(1.0 * (positions[:, None] == self.grid()))

    def basis(self, positions: Floats) -> Floats:
        return self.bins(positions)

    def circle(self, positions: Floats) -> Floats:
        """Map values to vectors of equal length, which point apart where values differ."""
        return 2 * (self.basis(positions) - 1 / len(self.distribution.choices))


@dataclass(frozen=True)
class Number:
    """Encodes a numeric parameter as a number between 0 and 1."""

    name: str
    distribution: FloatDistribution | IntDistribution

    def encode(self, value: float) -> float:
        low, high = self.distribution.low, self.distribution.high
        value = min(max(value, low), high)
        if self.distribution.log:
            return math.log(value / low) / math.log(high / low)
        return (value - low) / (high - low)

    def decode(self, position: float) -> float:
        low, high, step = self.distribution.low, self.distribution.high, self.distribution.step
        share = float(position)
        value = low * (high / low) ** share if self.distribution.log else low + share * (high - low)
        if step is not None:
            value = low + round((value - low) / step) * step
        return min(max(value, low), high)

    def grid(self) -> Floats:
        return np.unique(self._snap(_GRID))

    def random(self, count: int, rng: np.random.Generator) -> Floats:
        return self._snap(rng.random(count))

    def bins(self, positions: Floats) -> Floats:
        return np.asarray(1.0 * (np.minimum(positions[:, None] * 5 // 1, 4) == np.arange(5)))

    def basis(self, positions: Floats) -> Floats:
        """Return (positions, 4) Legendre polynomials, scaled down the more they bend."""
        curves = np.polynomial.legendre.legvander(2 * positions - 1, 4)[:, 1:]
        return np.asarray(curves * (1.0, 1.0, 0.4, 0.2))

    def circle(self, positions: Floats) -> Floats:
        """Map values to vectors of equal length, which point apart where values differ."""
        angles = np.pi * positions[:, None] * (1.5, 3.0)
        return np.hstack([np.cos(angles), np.sin(angles)])

    def _snap(self, positions: Floats) -> Floats:
        if self.distribution.step is None:
            return positions
        return np.array([self.encode(self.decode(position)) for position in positions])


Axis = Choice | Number


class Domain:
    """Encodes parameters as points, and knows which points are allowed.

    Every `[False, True]` parameter is a source, unless `sources` names them.
    The categorical called `encoder`, or else the first, gets its own noise and source effects.
    """

    def __init__(
        self,
        distributions: Mapping[str, BaseDistribution],
        sources: Iterable[str] | None = None,
        required: Collection[str] = (),
        together: Iterable[Collection[str]] = (),
        max_sources: int | None = None,
        retired: Collection[str] = (),
    ) -> None:
        if sources is None:
            sources = (name for name, each in distributions.items() if _is_switch(each))
        self.sources = list(sources)
        axes = [_axis(n, each) for n, each in distributions.items() if n not in self.sources]
        choices = [axis for axis in axes if isinstance(axis, Choice)]
        self.encoder = min(choices, key=lambda axis: axis.name != ENCODER, default=_NO_ENCODER)
        self.settings = [axis for axis in axes if axis is not self.encoder]
        self.encoder_column = len(self.sources)
        self.encoder_count = len(self.encoder.distribution.choices)
        self.width = len(self.sources) + 1 + len(self.settings)
        self.all_groups = _groups(self.sources, together)
        """(groups, sources): the sources that are switched as one."""
        is_required = self.all_groups @ np.isin(self.sources, list(required)) > 0
        self.retired = 1.0 * np.isin(self.sources, list(retired))
        """1 for each source that past trials used and that no new one may."""
        self.groups = self.all_groups[~is_required & (self.all_groups @ self.retired == 0)]
        """The groups that the search may switch."""
        self.required = self.all_groups[is_required].sum(axis=0)
        limit = len(self.sources) if max_sources is None else max_sources
        self.limit = max(limit, int(self.required.sum()))
        self._grids = [(column, axis.grid()) for column, axis in self.setting_columns()]

    def setting_columns(self) -> Iterable[tuple[int, Axis]]:
        return enumerate(self.settings, self.encoder_column + 1)

    def switches(self, points: Floats) -> Floats:
        return points[..., : self.encoder_column]

    def encoders(self, points: Floats) -> NDArray[np.intp]:
        return points[..., self.encoder_column].astype(np.intp)

    def encode(self, params: Mapping[str, Any]) -> list[float]:
        """Make a point. A source that is missing is off, and any other parameter is lowest."""
        axes = (self.encoder, *self.settings)
        rest = [axis.encode(params[axis.name]) if axis.name in params else 0.0 for axis in axes]
        return [1.0 if on else 0.0 for on in map(params.get, self.sources)] + rest

    def decode(self, point: Floats) -> dict[str, Any]:
        params: dict[str, Any] = dict(zip(self.sources, map(bool, point), strict=False))
        if self.encoder is not _NO_ENCODER:
            params[self.encoder.name] = self.encoder.decode(point[self.encoder_column])
        return params | {axis.name: axis.decode(point[i]) for i, axis in self.setting_columns()}

    def smallest(self, encoder: int) -> Floats:
        """Make the point with only the required sources, and each setting at its middle."""
        middles = [grid[(len(grid) - 1) // 2] for _, grid in self._grids]
        return np.array([*self.required, encoder, *middles], dtype=np.float64)

    def random(self, count: int, rng: np.random.Generator, encoders: Iterable[int]) -> Floats:
        wanted = rng.random((count, len(self.groups))) < 0.5
        columns = [rng.choice(list(encoders), count)]
        columns += [axis.random(count, rng) for axis in self.settings]
        return np.column_stack([self._fill(wanted, rng), *columns])

    def repair(self, point: Floats, rng: np.random.Generator) -> Floats:
        """Find an allowed point near one that was drawn without regard to the rules."""
        leads = self.groups.argmax(axis=1) if self.groups.size else []
        switches = self._fill(point[None, leads] > 0, rng)[0]
        return np.concatenate([switches, point[self.encoder_column :]])

    def allows(self, points: Floats) -> Flags:
        switches = self.switches(points)
        on = switches @ self.groups.T
        whole = ((on == 0) | (on == self.groups.sum(axis=1))).all(axis=-1)
        fits = (switches >= self.required).all(axis=-1) & (switches.sum(axis=-1) <= self.limit)
        fits &= switches @ self.retired == 0
        return np.asarray(whole & fits & (self.encoders(points) < self.encoder_count))

    def neighbours(self, point: Floats) -> Floats:
        """List the allowed points with one group switched or swapped, or one setting changed."""
        switches = self.switches(point)
        steps = self.groups * (1 - 2 * switches)
        room = self.limit - switches.sum()
        sizes = steps.sum(axis=1)
        if (sizes > room).any():
            swaps = steps[sizes > room, None] + steps[None, sizes < 0]
            steps = np.vstack([steps, swaps.reshape(-1, len(switches))])
            steps = steps[steps.sum(axis=1) <= room]
        blocks = [np.tile(point, (len(steps), 1))]
        blocks[0][:, : self.encoder_column] += steps
        for column, grid in self._grids:
            others = grid[grid != point[column]]
            blocks.append(np.tile(point, (len(others), 1)))
            blocks[-1][:, column] = others
        return np.vstack(blocks)

    def climb(self, value: Callable[[Floats], Floats], starts: Floats, steps: int) -> Floats:
        """Move the best of `starts` to its best neighbour for as long as that is a gain."""
        values = value(starts)
        point, best = starts[values.argmax()], values.max()
        for _ in range(steps):
            nearby = self.neighbours(point)
            if not len(nearby) or (values := value(nearby)).max() <= best:
                break
            point, best = nearby[values.argmax()], values.max()
        return np.asarray(point)

    def _fill(self, wanted: Flags, rng: np.random.Generator) -> Floats:
        """Switch on the required sources, and as many of the wanted groups as fit."""
        sizes, room = self.groups.sum(axis=1), self.limit - self.required.sum()
        if sizes.sum() > room:
            order = rng.random(wanted.shape).argsort(axis=1)
            taken = np.take_along_axis(wanted * (sizes <= room) * sizes, order, axis=1)
            np.put_along_axis(wanted, order, (taken > 0) & (taken.cumsum(axis=1) <= room), axis=1)
        return np.asarray(wanted @ self.groups + self.required)


_NO_ENCODER = Choice("", CategoricalDistribution([None]))


def _is_switch(distribution: BaseDistribution) -> bool:
    if not isinstance(distribution, CategoricalDistribution):
        return False
    return distribution.choices in ((False, True), (True, False))


def _axis(name: str, distribution: BaseDistribution) -> Axis:
    if isinstance(distribution, CategoricalDistribution):
        return Choice(name, distribution)
    assert isinstance(distribution, FloatDistribution | IntDistribution)
    return Number(name, distribution)


def _groups(sources: list[str], together: Iterable[Collection[str]]) -> Floats:
    """Return (groups, sources) of 0 and 1. Groups that share a source are merged."""
    labels = np.arange(len(sources))
    for group in together:
        joined = np.isin(labels, labels[np.isin(sources, list(group))])
        labels[joined] = labels[joined].min(initial=len(sources))
    return np.asarray(1.0 * (np.unique(labels)[:, None] == labels))
