"""Draws a run's findings from its trials: the recipe to recommend, and how finalists compare."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from taskpick.search.analysis.answer import nothing_learned, write_answer
from taskpick.search.analysis.effects import judged, source_effects
from taskpick.search.analysis.recommend import recommended_row, rows_of, without_gainless_sources
from taskpick.search.analysis.uncertainty import Quantity, Uncertainty
from taskpick.search.sampling.evidence import Evidence, RecipeSpace, retired_sources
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
from taskpick.spaces.encoders.listing import seen_sets
from taskpick.spaces.errors import RunError
from taskpick.spaces.examples import Predictions
from taskpick.spaces.recipe import Recipe
from taskpick.spaces.search_data import SearchData
from taskpick.spaces.seeds import derive_seed
from taskpick.spaces.spec.model import Spec
from taskpick.trainers.statistics.metrics import score, weighted_scores
from taskpick.trainers.statistics.units import Units

_SHUFFLES = 100
_ABOVE_CHANCE = 2.5
"""In standard deviations. It is above the usual 1.64 because the recipe is the best of several."""


def conclude(
    spec: Spec,
    data: SearchData,
    records: Sequence[TrialRecord],
    predictions: Callable[[int], Predictions],
    *,
    screened: int = 0,
    sharing: Mapping[str, float] = {},
) -> Findings:
    """Draw the findings. `predictions` gives a complete trial's for `data.scored`, by its number.

    `screened` sources were ranked on those rows to choose the spec's. `sharing` is the share of the
    target's sentences that each source holds.
    """
    evidence = Evidence(RecipeSpace(spec, retired_sources(spec, records)), records)
    if not evidence.complete.any():
        raise RunError("No trial is complete, so there is nothing to conclude.")
    model, points = evidence.model, evidence.history.points
    uncertainty = Uncertainty(evidence, data, predictions, screened)

    best = recommended_row(evidence)
    reference = _reference_row(evidence, best)
    quantities = source_effects(evidence, uncertainty, points[reference])
    recipe = without_gainless_sources(evidence, best, quantities)
    recommended = Recommendation(
        recipe=recipe,
        confirmed=bool(rows_of(evidence, recipe, confirming=True)),
        **_estimate(evidence, uncertainty, recipe).model_dump(),
    )
    chance = _chance_bar(data, predictions(records[best].number), spec.search.seed)
    learned = recommended.score > chance
    pretraining = seen_sets(records[reference].recipe.checkpoint)
    seen = [name for name, source in spec.sources.items() if source.use in pretraining]
    effects = judged(
        quantities, learned=learned, retired=evidence.space.retired, sharing=sharing, seen=seen
    )
    rerun = finalists(evidence, uncertainty, recipe)
    estimates = np.clip(model.predict(points), -1, 1)
    complete = np.flatnonzero(evidence.complete).tolist()
    set_aside = np.intersect1d(
        np.flatnonzero(evidence.history.scored)[~model.kept], complete
    ).tolist()
    worst_first = [*(records[row].recipe for row in evidence.ranked()[::-1]), recipe]
    leading = {each.encoder_label: each for each in worst_first}
    encoders = {label: _estimate(evidence, uncertainty, each) for label, each in leading.items()}
    return Findings(
        recommended=recommended,
        effects=effects,
        effects_encoder=records[reference].recipe.encoder_label,
        finalists=rerun,
        encoders=dict(sorted(encoders.items(), key=lambda item: -item[1].score)),
        estimates={records[row].number: estimates[row] for row in complete},
        seed_deviation=model.noise[evidence.space.domain.encoders(points[best])],
        set_aside=[records[row].number for row in set_aside],
        learned=learned,
        answer=write_answer(data, recommended, rerun, effects, quantities)
        if learned
        else nothing_learned(data, recommended, chance),
    )


def _estimate(evidence: Evidence, uncertainty: Uncertainty, recipe: Recipe) -> Estimate:
    both = (recipe, evidence.space.with_sources(recipe, ()))
    terms, plain = evidence.model.terms(np.array([*map(evidence.point, both)]))
    trials = [evidence.records[row].number for row in rows_of(evidence, recipe)]
    return Estimate(trials=trials, **uncertainty.modelled(terms, plain).as_score())


def _chance_bar(data: SearchData, predictions: Predictions, seed: int) -> float:
    """Give the score that these predictions would rarely reach if dealt to the rows at random."""
    rng = np.random.default_rng(derive_seed(seed, "chance"))
    shuffled = (rng.permutation(predictions) for _ in range(_SHUFFLES))
    scores = np.nan_to_num([score(data.metric, data.scored, each) for each in shuffled])
    units, deviation = Units.of(data.scored), scores.std(ddof=1)
    if not units.are_rows:
        # A guess is lucky for all of a patient's rows at once, which shuffled rows cannot show.
        weights = units.resample(4 * _SHUFFLES, int(rng.integers(2**32)))
        drawn = np.nan_to_num(weighted_scores(data.metric, data.scored, predictions, weights))
        deviation = max(deviation, units.stretch * drawn.std())
    return float(scores.mean() + _ABOVE_CHANCE * deviation)


def _reference_row(evidence: Evidence, best: int) -> int:
    """Return `best` or, if that is a pin that stands alone, the most tried encoder's best."""
    domain, points = evidence.space.domain, evidence.history.points
    encoders, ranked = domain.encoders(points), evidence.ranked()
    if encoders[best] < domain.encoder_count:
        return best
    counts = np.bincount(encoders[ranked])
    return max([best, *ranked], key=lambda row: counts[encoders[row]])


def finalists(evidence: Evidence, uncertainty: Uncertainty, best: Recipe) -> list[Finalist]:
    """Score every recipe that was rerun by its confirmation trials alone."""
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
    """Say which recipe serves as each baseline. Only the best recipe's encoder can be compared."""
    estimates = [evidence.model.predict(evidence.point(recipe)[None])[0] for recipe in recipes]
    sizes = {NO_SOURCES: 0, ALL_SOURCES: len(evidence.space.spec.sources), BEST_SINGLE: 1}
    found = {}
    for role, size in sizes.items():
        wanted = (best.encoder_label, size)
        fitting = [i for i, r in enumerate(recipes) if (r.encoder_label, len(r.sources)) == wanted]
        if fitting and evidence.space.spec.sources:
            found[role] = max(fitting, key=estimates.__getitem__)
    return found


def _difference(quantity: Quantity) -> Difference:
    return Difference(mean=quantity.mean, **quantity.interval())
