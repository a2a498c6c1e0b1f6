"""Draws a run's findings from its trials: the recipe to recommend, and how finalists compare."""

from collections.abc import Callable, Sequence

import numpy as np

from taskpick.search.analysis.answer import write_answer
from taskpick.search.analysis.effects import judged, source_effects
from taskpick.search.analysis.uncertainty import Quantity, Uncertainty
from taskpick.search.sampling.evidence import NEGLIGIBLE, Evidence, RecipeSpace
from taskpick.search.sampling.proposal import within
from taskpick.search.store.findings import (
    ALL_SOURCES,
    BEST_SINGLE,
    FINALIST,
    NO_SOURCES,
    Difference,
    Estimate,
    Finalist,
    Findings,
    Recommendation,
)
from taskpick.search.store.study import TrialRecord
from taskpick.spaces.errors import RunError
from taskpick.spaces.examples import Predictions
from taskpick.spaces.recipe import Recipe
from taskpick.spaces.search_data import SearchData
from taskpick.spaces.spec.model import Spec

_TIE_ERRORS, _TIE_SCORE = 1.0, 0.015
"""A lead is a tie if it is below this many standard errors, and below this much score."""
_CLEAR_LEAD = 2.0
"""The standard errors by which a recipe that was not rerun must beat all those that were."""


def conclude(
    spec: Spec,
    data: SearchData,
    records: Sequence[TrialRecord],
    predictions: Callable[[int], Predictions],
) -> Findings:
    """`predictions` gives a complete trial's predictions for `data.scored`, by its number."""
    evidence = Evidence(RecipeSpace(spec), records)
    if not evidence.complete.any():
        raise RunError("No trial is complete, so there is nothing to conclude.")
    model, points = evidence.model, evidence.history.points
    uncertainty = Uncertainty(evidence, data, predictions)

    best = recommended_row(evidence)
    recipe = records[best].recipe
    recommended = Recommendation(
        recipe=recipe,
        confirmed=bool(rows_of(evidence, recipe, confirming=True)),
        **_estimate(evidence, uncertainty, best).model_dump(),
    )
    reference = _reference_row(evidence, best)
    quantities = source_effects(evidence, uncertainty, points[reference])
    effects = judged(quantities)
    rerun = finalists(evidence, uncertainty, recipe)
    estimates = np.clip(model.predict(points), -1, 1)
    complete = np.flatnonzero(evidence.complete).tolist()
    set_aside = np.intersect1d(
        np.flatnonzero(evidence.history.scored)[~model.kept], complete
    ).tolist()
    leading = {records[row].recipe.encoder_label: row for row in [*evidence.ranked()[::-1], best]}
    encoders = {label: _estimate(evidence, uncertainty, row) for label, row in leading.items()}
    return Findings(
        recommended=recommended,
        effects=effects,
        effects_encoder=records[reference].recipe.encoder_label,
        finalists=rerun,
        encoders=dict(sorted(encoders.items(), key=lambda item: -item[1].score)),
        estimates={records[row].number: estimates[row] for row in complete},
        seed_deviation=model.noise[evidence.space.domain.encoders(points[best])],
        set_aside=[records[row].number for row in set_aside],
        answer=write_answer(data, recommended, rerun, effects, quantities),
    )


def _estimate(evidence: Evidence, uncertainty: Uncertainty, row: int) -> Estimate:
    terms = evidence.model.terms(evidence.history.points[[row]])[0]
    rows = rows_of(evidence, evidence.records[row].recipe)
    trials = [evidence.records[each].number for each in rows]
    return Estimate(trials=trials, **uncertainty.modelled(terms).as_score())


def _reference_row(evidence: Evidence, best: int) -> int:
    """`best`, unless it is a pin that stands alone: then the best of the most tried encoder."""
    domain, points = evidence.space.domain, evidence.history.points
    encoders, ranked = domain.encoders(points), evidence.ranked()
    if encoders[best] < domain.encoder_count:
        return best
    counts = np.bincount(encoders[ranked])
    return max([best, *ranked], key=lambda row: counts[encoders[row]])


def recommended_row(evidence: Evidence) -> int:
    """A trial of the recipe with the fewest sources among those that tie for the best estimate."""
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
    """The complete trials of a recipe, or only those that confirm it."""
    return [
        row
        for row, record in enumerate(evidence.records)
        if record.status == "complete"
        and (record.stage == "confirm" or not confirming)
        and record.recipe == recipe
    ]


def finalists(evidence: Evidence, uncertainty: Uncertainty, best: Recipe) -> list[Finalist]:
    """Every recipe that was rerun, by its confirmation trials alone."""
    recipes: list[Recipe] = []
    for record in evidence.records:
        if (record.stage, record.status) == (
            "confirm",
            "complete",
        ) and record.recipe not in recipes:
            recipes.append(record.recipe)
    rows = [rows_of(evidence, recipe, confirming=True) for recipe in recipes]
    baselines = _baselines(evidence, recipes, best)
    found = []
    for position, recipe in enumerate(recipes):
        roles = [role for role, holder in baselines.items() if holder == position]
        names = (evidence.records[row].name or "" for row in rows[position])
        is_finalist = recipe == best or any(name.startswith(FINALIST) for name in names)
        score = uncertainty.measured(rows[position])
        differences = {
            role: _difference(uncertainty.measured(rows[position], minus=rows[holder]))
            for role, holder in baselines.items()
            if holder != position
        }
        found.append(
            Finalist(
                recipe=recipe,
                roles=[FINALIST, *roles] if is_finalist or not roles else roles,
                trials=[evidence.records[row].number for row in rows[position]],
                differences=differences,
                **score.as_score(),
            )
        )
    return sorted(found, key=lambda finalist: -finalist.score)


def _baselines(evidence: Evidence, recipes: list[Recipe], best: Recipe) -> dict[str, int]:
    """Which recipe serves as each baseline, where possible one with the best recipe's encoder."""
    estimates = [evidence.model.predict(evidence.point(recipe)[None])[0] for recipe in recipes]
    sizes = {NO_SOURCES: 0, ALL_SOURCES: len(evidence.space.spec.sources), BEST_SINGLE: 1}
    found = {}
    for role, size in sizes.items():
        fitting = [i for i, recipe in enumerate(recipes) if len(recipe.sources) == size]
        if fitting and evidence.space.spec.sources:
            found[role] = max(
                fitting,
                key=lambda i: (recipes[i].encoder_label == best.encoder_label, estimates[i]),
            )
    return found


def _difference(quantity: Quantity) -> Difference:
    return Difference(mean=quantity.mean, **quantity.interval())
