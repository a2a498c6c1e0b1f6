"""Fits ridge regression to blocks of features, and judges it without refitting.

Each unit is predicted by the fit to all other units, which has a closed form: with hat matrix H
and residuals r, the errors of a left-out unit g are (I - H_gg)^-1 r_g.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from scipy.sparse.linalg import LinearOperator, cg

from taskpick.trainers.labels.label_type import Floats

Block = Any
"""A (points, features) array, dense or sparse."""
Units = NDArray[np.intp]
"""A number for each point. Points that share one resemble each other, and are left out together."""

PENALTIES = (0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 1000.0)
"""In units of the mean squared length of a centred feature vector."""
_FINE_PENALTIES = (0.03, 0.1, *PENALTIES)
_WEIGHTS = (0.0, 0.25, 4.0)
"""What a block's share may be multiplied by."""
_LEAST_GAIN = 0.005
"""A change of weights must cut the error by this share, or it is taken for luck."""
_MOST_JUDGED = 600


class Fit(NamedTuple):
    weights: dict[str, Floats]
    """(features, outputs) for each block that is used."""
    bias: Floats
    judged: NDArray[np.intp]
    """The points by which the penalty and the blocks' shares were chosen."""
    left_out: Floats
    """Their (points, outputs) predictions, each made without its unit."""


def left_out_r2(features: Floats, labels: Floats, units: Units) -> float:
    """Return left-out R squared at the best penalty: 1 is perfect, and near 0 useless."""
    x, y = (each - each.mean(axis=0, dtype=np.float64) for each in (features, labels))
    if len(set(units)) < 2 or not np.isfinite(x).all() or not x.any() or not y.any():
        return 0.0
    x = x / np.sqrt(np.square(x).sum() / len(x))
    tall = len(x) > x.shape[1]
    basis, variances = _directions(x.T @ x if tall else x @ x.T)
    basis = x @ basis / np.sqrt(variances) if tall else basis
    errors, _ = _least_errors(basis, variances, y, units, PENALTIES)
    return float(1 - np.square(errors).sum() / np.square(y).sum())


def fit_ridge(blocks: Mapping[str, Block], labels: Floats, units: Units) -> Fit:
    """Choose each block's share and the penalty on a sample of the points, and fit all points."""
    means, spreads = means_and_spreads(blocks)
    names = [*spreads]
    judged = np.sort(np.random.default_rng(0).permutation(len(units))[:_MOST_JUDGED])
    level = labels.mean(axis=0)
    if not names or len(set(units[judged])) < 2:
        return Fit({}, level, judged, np.tile(level, (len(judged), 1)))
    kernels = np.array([_centred_kernel(blocks[name][judged]) / spreads[name] for name in names])
    y = labels[judged] - labels[judged].mean(axis=0)
    shares, errors, penalty = _choose_shares(kernels, y, units[judged])
    scales = {name: s / spreads[name] for name, s in zip(names, shares, strict=True) if s}

    def weights_of(dual: Floats) -> dict[str, Floats]:
        dual = dual - dual.mean(axis=0)  # Which centres the features, and leaves them sparse.
        return {name: scale * (blocks[name].T @ dual) for name, scale in scales.items()}

    def kernel_times(flat: Floats) -> Floats:
        dual = flat.reshape(labels.shape)
        outputs = sum(blocks[name] @ own for name, own in weights_of(dual).items())
        return np.ravel(outputs - np.mean(outputs, axis=0) + penalty * dual)

    system = LinearOperator((labels.size,) * 2, kernel_times, dtype=np.float64)
    dual = cg(system, (labels - level).ravel(), rtol=1e-3, maxiter=300)[0]
    weights = weights_of(dual.reshape(labels.shape))
    bias = level - sum(means[name] @ own for name, own in weights.items())
    return Fit(weights, bias, judged, labels[judged] - errors)


def means_and_spreads(blocks: Mapping[str, Block]) -> tuple[dict[str, Floats], dict[str, float]]:
    """Give each block's mean point, and the mean squared distance from it of those that vary."""
    means = {name: np.ravel(block.mean(axis=0)) for name, block in blocks.items()}
    squares = {name: _mean_square(block) for name, block in blocks.items()}
    spreads = {name: squares[name] - mean @ mean for name, mean in means.items()}
    return means, {name: each for name, each in spreads.items() if each > 1e-6 * squares[name]}


def _choose_shares(kernels: Floats, y: Floats, units: Units) -> tuple[Floats, Floats, float]:
    """From equal shares, change one at a time. Give the shares, their errors and their penalty."""

    def judge(shares: Floats) -> tuple[float, Floats, Floats, float]:
        shares = shares / shares.sum()
        directions = _directions(np.tensordot(shares, kernels, 1))
        errors, penalty = _least_errors(*directions, y, units, _FINE_PENALTIES)
        return float(np.square(errors).sum()), shares, errors, penalty

    best = judge(np.ones(len(kernels)))
    for own in np.eye(len(kernels), dtype=bool) if len(kernels) > 1 else ():
        options = (np.where(own, factor * best[1], best[1]) for factor in _WEIGHTS)
        rival = min((judge(each) for each in options if each.any()), key=lambda each: each[0])
        best = rival if rival[0] < (1 - _LEAST_GAIN) * best[0] else best
    return best[1:]


def _least_errors(
    basis: Floats, variances: Floats, y: Floats, units: Units, penalties: tuple[float, ...]
) -> tuple[Floats, float]:
    """Give the left-out errors at the best penalty, and that penalty."""
    basis = np.column_stack([np.full(len(y), len(y) ** -0.5), basis])  # The intercept.
    order, sizes = np.argsort(units, kind="stable"), np.unique(units, return_counts=True)[1]
    starts = np.cumsum(sizes) - sizes
    groups = [order[starts[sizes == size, None] + np.arange(size)] for size in set(sizes)]
    found = []
    for penalty in penalties:
        root = basis * np.sqrt(np.append(1, variances / (variances + penalty)))  # H = root root'.
        errors = y - root @ (root.T @ y)
        for group in groups:
            own = root[group] @ root[group].transpose(0, 2, 1)
            errors[group] = np.linalg.solve(np.eye(group.shape[1]) - own, errors[group])
        found.append((errors, penalty))
    return min(found, key=lambda each: np.square(each[0]).sum())


def _directions(gram: Floats) -> tuple[Floats, Floats]:
    values, vectors = np.linalg.eigh(gram)
    kept = values > 1e-10 * max(values[-1], 1e-6)
    return vectors[:, kept], values[kept]


def _centred_kernel(block: Block) -> Floats:
    block = block.astype(np.float64)
    kernel = (block @ block.T).toarray() if issparse(block) else block @ block.T
    kernel = kernel - kernel.mean(axis=0)
    return np.asarray(kernel - kernel.mean(axis=1, keepdims=True))


def _mean_square(block: Block) -> float:
    values = block.data if issparse(block) else block
    return float(np.square(values, dtype=np.float64).sum() / block.shape[0])
