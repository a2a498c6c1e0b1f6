"""One parameter as one number, so that a set of recipes is a matrix."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

Floats = NDArray[np.float64]

_GRID = np.linspace(0, 1, 9)


@dataclass(frozen=True)
class Choice:
    """A categorical parameter, as the position of its value."""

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
        """Vectors of equal length, which point apart for values that differ."""
        return 2 * (self.basis(positions) - 1 / len(self.distribution.choices))


@dataclass(frozen=True)
class Number:
    """A numeric parameter, scaled to lie between 0 and 1."""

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
        """Polynomials that are smaller the more they bend."""
        curves = np.polynomial.legendre.legvander(2 * positions - 1, 4)[:, 1:]
        return np.asarray(curves * (1.0, 1.0, 0.4, 0.2))

    def circle(self, positions: Floats) -> Floats:
        """Vectors of equal length, which point apart for values that differ."""
        angles = np.pi * positions[:, None] * (1.5, 3.0)
        return np.hstack([np.cos(angles), np.sin(angles)])

    def _snap(self, positions: Floats) -> Floats:
        if self.distribution.step is None:
            return positions
        return np.array([self.encode(self.decode(position)) for position in positions])


Axis = Choice | Number
