"""A run's records, in the form that the score model and the strategies take."""

from collections.abc import Hashable, Sequence
from functools import cached_property

import numpy as np

from taskpick.search.runs.records import TrialRecord
from taskpick.search.sampling.axes import Floats
from taskpick.search.sampling.history import History
from taskpick.search.sampling.model import ScoreModel
from taskpick.search.sampling.space import RecipeSpace, source_param
from taskpick.spaces.recipe import Recipe

NEGLIGIBLE = 0.001
"""A difference in score that is not worth a source, however sure it is."""
_NOISE_GUESS = 0.01
"""The deviation between seeds to assume until trials show it. Every metric is at most 1."""


class Evidence:
    """Row i of `history` is `records[i]`.

    To the model, a pin with an encoder or settings from outside the space is one more encoder.
    """

    def __init__(self, space: RecipeSpace, records: Sequence[TrialRecord]) -> None:
        self.space, self.records = space, records
        self._outsiders: dict[Hashable, int] = {}
        rows = [
            space.domain.encode(record.params) if record.params else self.point(record.recipe)
            for record in records
        ]
        self.complete = np.array([record.status == "complete" for record in records], dtype=bool)
        scores, weights = _scores(records)
        self.history = History(
            points=np.array(rows).reshape(-1, space.domain.width),
            scores=scores,
            weights=weights,
            running=np.array([record.status == "running" for record in records], dtype=bool),
            seconds=np.where(self.complete, [record.seconds for record in records], np.nan),
        )

    @cached_property
    def model(self) -> ScoreModel:
        return ScoreModel(self.space.domain, self.history, _NOISE_GUESS)

    def point(self, recipe: Recipe) -> Floats:
        domain = self.space.domain
        if params := self.space.params(recipe):
            return np.array(domain.encode(params))
        setup = (recipe.encoder, recipe.mode, recipe.training)
        outsider = self._outsiders.setdefault(setup, len(self._outsiders))
        point = domain.smallest(domain.encoder_count + outsider)
        domain.switches(point)[:] = np.isin(domain.sources, [*map(source_param, recipe.sources)])
        return point

    def ranked(self) -> list[int]:
        """The complete trials that could be recommended, by the model's estimate, best first.

        A baseline that breaks the spec's rules on sources is left out. A pin never is.
        """
        points = self.history.points
        pins = [record.recipe for record in self.records if record.stage == "pin"]
        allowed = zip(self.records, self.space.domain.allows(points), strict=True)
        eligible = self.complete & [fits or record.recipe in pins for record, fits in allowed]
        rows = np.flatnonzero(eligible if eligible.any() else self.complete)
        order = np.argsort(-self.model.predict(points[rows]), kind="stable")
        return [int(row) for row in rows[order]]


def running_means(records: Sequence[TrialRecord]) -> tuple[Floats, Floats]:
    """For complete trials: (trials, folds) the mean score of the folds so far, and the scores."""
    complete = [record for record in records if record.status == "complete"]
    folds = max((len(record.fold_scores) for record in complete), default=0)
    complete = [record for record in complete if len(record.fold_scores) == folds]
    by_fold = np.array([record.fold_scores for record in complete]).reshape(len(complete), folds)
    means = by_fold.cumsum(axis=1) / np.arange(1, folds + 1)
    usable = np.isfinite(means).all(axis=1)
    return means[usable], np.array([record.score for record in complete], np.float64)[usable]


def _scores(records: Sequence[TrialRecord]) -> tuple[Floats, Floats]:
    """A pruned trial counts by the folds that it ran, corrected for how hard those folds are."""
    scores = np.array([r.score if r.status == "complete" else None for r in records], np.float64)
    weights = np.ones(len(records))
    means, finals = running_means(records)
    if means.size:
        offsets = np.median(finals[:, None] - means, axis=0)
        for row, record in enumerate(records):
            if record.status == "pruned" and (folds := record.fold_scores[: len(offsets)]):
                scores[row] = sum(folds) / len(folds) + offsets[len(folds) - 1]
                weights[row] = len(folds) / len(offsets)
    return scores, weights
