"""Fits a combiner to a run's scored rows, and judges it on rows that it did not see."""

import numpy as np
from numpy.typing import NDArray

from taskpick.spaces.examples import Predictions
from taskpick.spaces.search_data import SearchData
from taskpick.spaces.seeds import derive_seed
from taskpick.spaces.spec.ensemble import CombinerName
from taskpick.trainers.ensembles.blend import Blend, Inputs
from taskpick.trainers.ensembles.combiners import COMBINERS
from taskpick.trainers.labels.table import label_type

_FOLDS = 5
_MOST_POINTS = 10_000
"""A few dozen weights are settled by this many points, and a tagging set has far more."""


class Fitter:
    def __init__(self, data: SearchData, seed: int) -> None:
        scored = data.scored
        generator = np.random.default_rng(derive_seed(seed, "combiner folds"))
        labels = label_type(scored.kind)
        self._labels = labels.gold_columns(scored)
        self._label_range = labels.bounds(
            np.vstack([labels.gold_columns(data.train), self._labels])
        )
        self._order = generator.permutation(len(self._labels))
        # Dealt out in label order, so that folds are alike and their pooled score is unbiased.
        rows = sorted(generator.permutation(len(scored)), key=lambda row: scored.gold[row])
        self._folds = [
            scored.prediction_positions(rows[start::_FOLDS])
            for start in range(min(_FOLDS, len(rows)))
        ]

    def fit(self, combiner: CombinerName, inputs: Inputs) -> Blend:
        return self._fit(combiner, inputs, self._order)

    def cross_validate(self, combiner: CombinerName, inputs: Inputs) -> Predictions:
        """Predict each point by a combiner that did not see its label."""
        if combiner == "mean":
            return self.fit(combiner, inputs).predict(inputs)
        parts = [
            self._fit(combiner, inputs, self._order[~np.isin(self._order, held)]).predict(
                inputs.take(held)
            )
            for held in self._folds
        ]
        return np.concatenate(parts)[np.argsort(np.concatenate(self._folds))]

    def _fit(self, combiner: CombinerName, inputs: Inputs, points: NDArray[np.intp]) -> Blend:
        points = points[:_MOST_POINTS]
        regressors = COMBINERS[combiner](inputs.take(points), self._labels[points])
        return Blend(regressors=regressors, label_range=self._label_range)
