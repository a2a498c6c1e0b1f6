"""Chooses the recipe to recommend."""

from collections.abc import Mapping
from itertools import compress

import numpy as np

from taskpick.search.analysis.uncertainty import Quantity
from taskpick.search.sampling.evidence import NEGLIGIBLE, Evidence
from taskpick.search.sampling.proposal import within
from taskpick.spaces.recipe import Recipe

_TIE_ERRORS, _TIE_SCORE = 1.0, 0.015
"""A lead is a tie if it is below this many standard errors, and below this much score."""
_CLEAR_LEAD = 2.0
"""The standard errors by which a recipe that was not rerun must beat all those that were."""


def recommended_row(evidence: Evidence) -> int:
    """Find the trial with the fewest sources among those that tie for the best estimate."""
    records, points, model = evidence.records, evidence.history.points, evidence.model
    rows = np.array(evidence.ranked())
    rerun = np.array([records[row].stage == "confirm" for row in rows])
    close = within(model, points[rows[0]], points[rows], _CLEAR_LEAD, NEGLIGIBLE)
    if (rerun & close).any():
        rows = rows[rerun]
    best, others = points[rows[0]], points[rows]
    tied = within(model, best, others, _TIE_ERRORS, NEGLIGIBLE)
    tied &= within(model, best, others, 0, _TIE_SCORE)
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


def without_gainless_sources(
    evidence: Evidence, row: int, effects: Mapping[str, Quantity]
) -> Recipe:
    """Drop from a trial's recipe the sources that show no gain. The result may be untried.

    A source goes if its effect, or its gain within this recipe, is not above 0. It stays all the
    same if the recipe clearly needs it, as it needs the last of several that are alike.
    """
    space, model, recipe = evidence.space, evidence.model, evidence.records[row].recipe
    domain, point = space.domain, evidence.history.points[row]
    if all(record.stage == "pin" for record in evidence.records) or not domain.allows(point):
        return recipe
    plain = space.with_sources(recipe, [*compress(space.sources, domain.required)])
    own, rival = (rows_of(evidence, each, confirming=True) for each in (recipe, plain))
    scores = evidence.history.scores
    believed = set(np.flatnonzero(evidence.history.scored)[model.kept].tolist())
    own, rival = ([each for each in rows if each in believed] for rows in (own, rival))
    if own and rival and scores[own].mean() <= scores[rival].mean():
        return plain
    # With no trial that lacks a source, nothing is known of its gain.
    tried = domain.switches(evidence.history.points[evidence.history.scored])
    means = np.array([effects[name].mean for name in space.sources])
    while len(used := domain.groups[domain.groups @ domain.switches(point) > 0]):
        smaller = np.tile(point, (len(used), 1))
        domain.switches(smaller)[:] -= used
        gains = model.predict(point[None]) - model.predict(smaller)
        gainless = (gains <= 0) | ((used @ means <= 0) & (gains <= _TIE_SCORE))
        gainless &= (used @ tried.T == 0).any(axis=1)
        if not gainless.any():
            break
        point = smaller[gainless][gains[gainless].argmin()]
    return space.with_sources(recipe, [*compress(space.sources, domain.switches(point))])
