"""Scores a body by how well a linear model on its frozen features predicts the target's labels.

The model is ridge regression on the head's inputs, with classes and tags as one-hot columns. Each
row is predicted by the fit to all other rows, which has a closed form: with hat matrix H and
residuals r, the errors of a left-out row g are (I - H_gg)^-1 r_g. A tagged sentence is left out
whole, since its words resemble each other.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from taskpick.trainers.encoders.body import Body
from taskpick.trainers.encoders.inference import infer
from taskpick.trainers.labels.table import label_type
from taskpick.trainers.stages.samples import probe_rows
from taskpick.trainers.stages.setup import Setup
from taskpick.trainers.steps.task import new_task

Floats = NDArray[np.float64]

_PENALTIES = (0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 1000.0)
"""In units of the mean squared length of a centred feature vector."""


def probe(setup: Setup, body: Body) -> float:
    """Return the share of the training labels' variance that the body's features explain."""
    examples = probe_rows(setup.data.train)
    task = new_task(body, examples, setup.rows(examples))
    features = infer(body, task.rows, task.head.combine).cpu().numpy()
    columns = label_type(examples.kind).gold_columns(examples)
    return left_out_r2(features, columns, [len(each) for each in task.targets])


def left_out_r2(features: Floats, labels: Floats, sizes: Sequence[int]) -> float:
    """Return leave-one-row-out R squared at the best penalty: 1 is perfect, and near 0 useless.

    `features` is (n, inputs) and `labels` (n, outputs). Row i holds the next `sizes[i]` of the n.
    """
    x, y = (each - each.mean(axis=0, dtype=np.float64) for each in (features, labels))
    if len(sizes) < 2 or not np.isfinite(x).all() or not x.any() or not y.any():
        return 0.0
    basis, variances = _directions(x / np.sqrt(np.square(x).sum() / len(x)))
    basis = np.column_stack([np.full(len(x), len(x) ** -0.5), basis])  # The intercept.
    lengths = np.array(sizes)
    starts = np.cumsum(lengths) - lengths
    blocks = [starts[lengths == size, None] + np.arange(size) for size in set(sizes)]
    errors = []
    for penalty in _PENALTIES:
        root = basis * np.sqrt(np.append(1, variances / (variances + penalty)))  # H = root root'.
        residuals = y - root @ (root.T @ y)
        error = 0.0
        for block in blocks:
            own = root[block] @ root[block].transpose(0, 2, 1)
            error += np.square(
                np.linalg.solve(np.eye(block.shape[1]) - own, residuals[block])
            ).sum()
        errors.append(error)
    return float(1 - min(errors) / np.square(y).sum())


def _directions(x: Floats) -> tuple[Floats, Floats]:
    """Return the left singular vectors and squared singular values, by the smaller Gram matrix."""
    tall = len(x) > x.shape[1]
    values, vectors = np.linalg.eigh(x.T @ x if tall else x @ x.T)
    kept = values > 1e-10 * values[-1]
    values, vectors = values[kept], vectors[:, kept]
    return (x @ vectors / np.sqrt(values) if tall else vectors), values
