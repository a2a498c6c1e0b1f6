"""Stores fitted regressors as plain numbers, so that a shipped model needs no pickle."""

from collections.abc import Iterable
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel

from taskpick.trainers.labels.label_type import Floats

_LEAF = -1


class Linear(BaseModel):
    form: Literal["linear"] = "linear"
    weights: list[float]
    bias: float

    def predict(self, inputs: Floats) -> Floats:
        """Map (points, inputs) to (points,)."""
        return np.asarray(inputs @ np.array(self.weights) + self.bias)


class Tree(BaseModel):
    """Parallel lists with an entry for each node. The root comes first."""

    left: list[int]
    right: list[int]
    column: list[int]
    threshold: list[float]
    value: list[float]

    def predict(self, inputs: Floats) -> Floats:
        left, right, column, threshold = map(
            np.array, (self.left, self.right, self.column, self.threshold)
        )
        nodes = np.zeros(len(inputs), dtype=np.intp)
        while (moving := np.flatnonzero(left[nodes] != _LEAF)).size:
            at = nodes[moving]
            # scikit-learn chose the thresholds for single precision.
            goes_left = inputs[moving, column[at]].astype(np.float32) <= threshold[at]
            nodes[moving] = np.where(goes_left, left[at], right[at])
        return np.array(self.value)[nodes]


class Trees(BaseModel):
    form: Literal["trees"] = "trees"
    trees: list[Tree]
    bias: float

    @classmethod
    def from_sklearn(cls, estimators: Iterable[Any], weight: float, bias: float = 0.0) -> Self:
        trees = [
            Tree(
                left=tree.children_left.tolist(),
                right=tree.children_right.tolist(),
                column=tree.feature.tolist(),
                threshold=tree.threshold.tolist(),
                value=(weight * tree.value.ravel()).tolist(),
            )
            for tree in (estimator.tree_ for estimator in estimators)
        ]
        return cls(trees=trees, bias=bias)

    def predict(self, inputs: Floats) -> Floats:
        start = np.full(len(inputs), self.bias)
        return sum((tree.predict(inputs) for tree in self.trees), start)


Regressor = Linear | Trees
