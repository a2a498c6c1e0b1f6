"""Fits a Bayesian ridge regression, averaged over the unknown ratio of signal to noise."""

import numpy as np

from taskpick.search.sampling.domain import Floats

_LOG_RATIOS = np.linspace(-3.0, 5.0, 25)
"""Values of log(a weight's deviation / the noise's deviation)."""
_LOG_PRIOR = -0.5 * _LOG_RATIOS**2
_RATIOS = np.exp(2 * _LOG_RATIOS)


class Regression:
    """Fits `y = design @ weights + noise`, with one prior for all weights and one noise.

    One decomposition serves every ratio. The noise has a prior worth one row, at `noise_guess`.
    `freedom` is the number of rows, less one for each mean that was taken out.
    """

    def __init__(self, design: Floats, y: Floats, freedom: int, noise_guess: float) -> None:
        self._left, singular, self._right = _decompose(design)
        self.freedom = freedom + 1
        along = self._left.T @ y
        gains = _RATIOS[:, None] * singular**2
        shrink = gains / (1 + gains)
        squares = np.maximum(y @ y - shrink @ along**2, 0) + noise_guess**2
        evidence = _LOG_PRIOR - 0.5 * (np.log1p(gains).sum(axis=1) + self.freedom * np.log(squares))
        chances = np.exp(evidence - evidence.max())
        chances /= chances.sum()
        noises = squares / self.freedom
        means = shrink * along / singular

        self.noise_variance = float(chances @ noises)
        self.weight_variance = float(chances @ (noises * _RATIOS))
        self._shrink, self._singular = chances @ shrink, singular
        self._explained = (chances * noises * _RATIOS) @ shrink
        self._disagreement = np.sqrt(chances)[:, None] * (means - chances @ means) @ self._right.T
        self.mean = self._right @ (chances @ means)

    def covariance(self) -> Floats:
        prior = self.weight_variance * np.eye(len(self.mean))
        explained = (self._right * self._explained) @ self._right.T
        return np.asarray(prior - explained + self._disagreement.T @ self._disagreement)

    def variances(self, rows: Floats) -> Floats:
        """Give the posterior variance of `rows @ weights`."""
        prior = self.weight_variance * (rows**2).sum(axis=1)
        return np.asarray(np.maximum(prior - (rows @ self._right) ** 2 @ self._explained, 0))

    def leverages(self) -> Floats:
        """Say how much each row's fitted value rests on that row."""
        return np.asarray(self._left**2 @ self._shrink)

    def determination(self) -> Floats:
        """Say how much each weight rests on the data, from 0 to 1."""
        return np.asarray(self._right**2 @ self._shrink)

    def solver(self) -> Floats:
        """Return (weights, rows): the linear map from `y` to `mean`."""
        return np.asarray((self._right * (self._shrink / self._singular)) @ self._left.T)


def _decompose(matrix: Floats) -> tuple[Floats, Floats, Floats]:
    """Take a thin singular value decomposition by way of the smaller Gram matrix, for speed."""
    if matrix.shape[0] > matrix.shape[1]:
        right, singular, left = _decompose(matrix.T)
        return left, singular, right
    squares, left = np.linalg.eigh(matrix @ matrix.T)
    kept = squares > 1e-10 * max(squares[-1], 1e-6)
    singular, left = np.sqrt(squares[kept]), left[:, kept]
    return left, singular, matrix.T @ (left / singular)
