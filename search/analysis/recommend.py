"""Chooses the recipe with the best expected score, whether or not its lead is proven."""

from itertools import compress

import numpy as np

from taskpick.search.sampling.evidence import NEGLIGIBLE, Evidence
from taskpick.search.sampling.proposal import within
from taskpick.spaces.recipe import Recipe


def recommended_row(evidence: Evidence) -> int:
    """Find the trial with the best estimate, or one with fewer sources that is as good."""
    records, points = evidence.records, evidence.history.points
    rows = np.array(evidence.ranked())
    tied = within(evidence.model, points[rows[0]], points[rows], 0, NEGLIGIBLE)
    return int(min(rows[tied], key=lambda row: len(records[row].recipe.sources)))


def rows_of(evidence: Evidence, recipe: Recipe, *, confirming: bool = False) -> list[int]:
    """List the complete trials of a recipe, or only those that confirm it."""
    return [
        row
        for row, record in enumerate(evidence.records)
        if record.status == "complete"
        and (record.stage == "confirm" or not confirming)
        and record.recipe == recipe
    ]


def without_gainless_sources(evidence: Evidence, row: int) -> Recipe:
    """Drop the sources that a trial's recipe should do as well without. It may then be untried."""
    space, model, recipe = evidence.space, evidence.model, evidence.records[row].recipe
    domain, point = space.domain, evidence.history.points[row]
    if all(record.stage == "pin" for record in evidence.records) or not domain.allows(point):
        return recipe
    # Unless a trial of this encoder lacks a source, its gain may be taken for the encoder's.
    tried = evidence.tried_switches(point)
    enough = model.predict(point[None])[0] - NEGLIGIBLE
    while len(used := domain.groups[domain.groups @ domain.switches(point) > 0]):
        smaller = np.tile(point, (len(used), 1))
        domain.switches(smaller)[:] -= used
        scores = np.where((used @ tried.T == 0).any(axis=1), model.predict(smaller), -np.inf)
        if scores.max() < enough:
            break
        point = smaller[scores.argmax()]
        enough = max(enough, scores.max() - NEGLIGIBLE)
    return space.with_sources(recipe, [*compress(space.sources, domain.switches(point))])
