"""Draws a run's findings from its trials: the recipe to recommend, and how finalists compare."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Literal

import numpy as np
from scipy.special import ndtri

from taskpick.search.analysis.effects import (
    TAIL,
    NoisyValue,
    Uncertainty,
    judged,
    model_effects,
    on_vectors,
    source_effects,
    unseeded,
)
from taskpick.search.sampling.domain import Floats
from taskpick.search.sampling.evidence import NEGLIGIBLE, Evidence, RecipeSpace, retired_sources
from taskpick.search.sampling.proposal import within
from taskpick.search.store.findings import (
    ALL_SOURCES,
    BEST_SINGLE,
    FINALIST,
    NO_SOURCES,
    Estimate,
    Finalist,
    Findings,
    Recommendation,
    Subsets,
)
from taskpick.search.store.study import TrialRecord
from taskpick.spaces.encoders.listing import seen_sets
from taskpick.spaces.errors import RunError
from taskpick.spaces.examples import Predictions
from taskpick.spaces.recipe import Recipe
from taskpick.spaces.search_data import SearchData, derive_seed
from taskpick.spaces.spec.model import Spec
from taskpick.trainers.learners.record import OF_COLUMN
from taskpick.trainers.statistics.metrics import Units, score, weighted_scores

_SHUFFLES = 100
_FEWEST_SPARE_TRIALS = 3
_BY_CHANCE = 0.006
"""How often a guess may pass. It is below the usual 0.05, as the recipe is the best of several."""


def conclude(
    spec: Spec,
    data: SearchData,
    records: Sequence[TrialRecord],
    predictions: Callable[[int], Predictions],
    *,
    screened: int = 0,
    sharing: Mapping[str, float] = {},
    subsets: Subsets | None = None,
    shippable: Collection[int] | None = None,
) -> Findings:
    """Draw the findings. `predictions` gives a complete trial's for `data.scored`, by its number.

    `screened` sources were ranked on those rows to choose the spec's. `sharing` is the share of the
    target's sentences that each source holds. Only a recipe with a trial among the `shippable` is
    recommended.
    """
    complete = [each for each in records if each.status == "complete"]
    if not complete:
        last = f" The last one: {records[-1].reason}" if records else ""
        raise RunError(f"none of {len(records)} trials completed, so there is no model.{last}")
    usable = [each for each in complete if shippable is None or each.number in shippable]
    usable = [each for each in usable if not each.is_outgrown(usable)] or complete
    # A learner with no seed stands outside the score model.
    unseeded_recipes = {
        each.recipe.encoder_label: Recommendation(
            recipe=each.recipe,
            confirmed=False,
            trials=[each.number],
            **dict(unseeded(data, predictions(each.number), each.score or 0.0).as_score()),
        )
        for each in sorted(complete, key=lambda each: (each in usable, each.score or 0.0))
        if not each.recipe.traits.is_seeded
    }
    tuned, seeded = _Tuned(), [each for each in records if each.recipe.traits.is_seeded]
    if any(each.status == "complete" for each in seeded):
        barred = [*retired_sources(spec, seeded), *(subsets.harmful if subsets else ())]
        evidence = Evidence(RecipeSpace(spec, barred), seeded)
        uncertainty = Uncertainty(evidence, data, predictions, screened)
        tuned = _weigh(evidence, uncertainty, [each.recipe for each in usable])

    candidates = [*filter(None, (*unseeded_recipes.values(), tuned.best))]
    candidates = [c for c in candidates if any(c.recipe == e.recipe for e in usable)] or candidates
    best = max(candidates, key=lambda each: (each.mean, -each.trials[0]))
    after_screen = screened > len(spec.sources)
    # A screen gave the sources that many more tries at a lucky guess.
    tries = screened / len(spec.sources) if after_screen and best.recipe.sources else 1
    chance = _chance_bar(data, predictions(best.trials[0]), spec.search.seed, _BY_CHANCE / tries)
    learned = best.mean > chance
    pretraining = seen_sets(tuned.reference.checkpoint) if tuned.reference else ()
    fallen = (each.recipe.sources for each in complete if each.number in tuned.outliers)
    effects = judged(
        tuned.effects,
        learned=learned,
        retired=retired_sources(spec, records),
        sharing=sharing,
        seen=[name for name, source in spec.sources.items() if source.use in pretraining],
        fell_alone=[sources[0] for sources in fallen if len(sources) == 1],
    )
    for name, gain in subsets.effects.items() if subsets else ():
        if name in spec.sources:
            effects[name] = on_vectors(gain, learned=learned)
    joint = [each for each in complete if len(each.parts) > 1 and not each.is_outgrown(complete)]
    parts = model_effects(spec, joint[-1], learned=learned) if joint else {}
    columns = [name for name in spec.target.features if OF_COLUMN + name in parts]
    encoders = tuned.encoders | {
        label: Estimate(**each.model_dump(exclude={"recipe", "confirmed"}))
        for label, each in unseeded_recipes.items()
    }
    own_scores = {each.number: each.score or 0.0 for each in complete}
    return Findings(
        recommended=best,
        effects=effects,
        effects_encoder=(tuned.reference or best.recipe).encoder_label,
        columns={name: parts[OF_COLUMN + name] for name in columns},
        models={name: each for name, each in parts.items() if not name.startswith(OF_COLUMN)},
        subsets=subsets,
        tuned_sources=tuned.best.recipe.sources if tuned.best else (),
        finalists=tuned.finalists,
        encoders=dict(sorted(encoders.items(), key=lambda item: -item[1].mean)),
        estimates=own_scores | tuned.estimates,
        seed_deviation=tuned.seed_deviation,
        set_aside=tuned.outliers,
        learned=learned,
        after_screen=after_screen,
        chance=chance,
        lacking=_lacking({n: each for n, each in tuned.effects.items() if not effects[n].of_error})
        or ("rows" if subsets else None),
    )


def recommending(
    findings: Findings,
    trial: TrialRecord,
    data: SearchData,
    predictions: Callable[[int], Predictions],
) -> Findings:
    """Make a trial's recipe the recommended one, because it leads the model that ships."""
    if trial.recipe == findings.recommended.recipe:
        return findings
    rerun = next((each for each in findings.finalists if each.recipe == trial.recipe), None)
    own = unseeded(data, predictions(trial.number), findings.estimates[trial.number]).as_score()
    trials = rerun.trials if rerun else [trial.number]
    best = Recommendation(recipe=trial.recipe, confirmed=bool(rerun), trials=trials, **dict(own))
    return findings.model_copy(update={"recommended": best})


@dataclass(frozen=True)
class _Tuned:
    """Holds what the fine-tuned trials show. It is empty if none is complete."""

    best: Recommendation | None = None
    reference: Recipe | None = None
    """Its encoder and settings are those that the effects are for."""
    effects: dict[str, NoisyValue] = field(default_factory=dict)
    finalists: list[Finalist] = field(default_factory=list)
    encoders: dict[str, Estimate] = field(default_factory=dict)
    estimates: dict[int, float] = field(default_factory=dict)
    seed_deviation: float | None = None
    outliers: list[int] = field(default_factory=list)


def _weigh(evidence: Evidence, uncertainty: Uncertainty, usable: Sequence[Recipe]) -> _Tuned:
    model, points, records = evidence.model, evidence.history.points, evidence.records
    best = _recommended_row(evidence, usable)
    reference, recipe = _reference_row(evidence, best), records[best].recipe
    estimates = np.clip(model.predict(points), -1, 1)
    complete = np.flatnonzero(evidence.complete).tolist()
    outliers = np.flatnonzero(evidence.history.scored)[model.outliers].tolist()
    worst_first = [*(records[row].recipe for row in evidence.ranked()[::-1]), recipe]
    leading = {each.encoder_label: each for each in worst_first}
    encoders = {label: _estimate(evidence, uncertainty, each) for label, each in leading.items()}
    return _Tuned(
        best=Recommendation(
            recipe=recipe,
            confirmed=bool(_rows_of(evidence, recipe, confirming=True)),
            **dict(encoders[recipe.encoder_label]),
        ),
        reference=records[reference].recipe,
        effects=source_effects(evidence, uncertainty, points[reference]),
        finalists=_finalists(evidence, uncertainty, recipe),
        encoders=encoders,
        estimates={records[row].number: estimates[row] for row in complete},
        seed_deviation=_seed_deviation(evidence, points[best]),
        outliers=[records[row].number for row in outliers if row in complete],
    )


def _seed_deviation(evidence: Evidence, point: Floats) -> float | None:
    """Give the noise of a point's encoder, unless that would mostly be the model's assumption."""
    switches = evidence.tried_switches(point)
    explained = np.linalg.matrix_rank(np.column_stack([switches, np.ones(len(switches))]))
    if len(switches) - explained < _FEWEST_SPARE_TRIALS:
        return None
    return float(evidence.model.noise[evidence.space.domain.encoders(point)])


def _lacking(effects: Mapping[str, NoisyValue]) -> Literal["rows", "trials"] | None:
    unsettled = [each for each in effects.values() if each.tail() >= TAIL]
    if not unsettled:
        return None
    widest = max(unsettled, key=lambda each: each.interval().high)
    return "rows" if widest.row_variance > widest.seed_variance else "trials"


def _estimate(evidence: Evidence, uncertainty: Uncertainty, recipe: Recipe) -> Estimate:
    both = (recipe, evidence.space.with_sources(recipe, ()))
    terms, plain = evidence.model.terms(np.array([*map(evidence.point, both)]))
    trials = [evidence.records[row].number for row in _rows_of(evidence, recipe)]
    expected = uncertainty.expected(terms, plain, len(recipe.sources))
    return Estimate(trials=trials, **dict(expected))


def _chance_bar(data: SearchData, predictions: Predictions, seed: int, share: float) -> float:
    """Give the score that these predictions would reach by chance, that `share` of the time."""
    rng = np.random.default_rng(derive_seed(seed, "chance"))
    shuffled = (rng.permutation(predictions) for _ in range(_SHUFFLES))
    # Shuffled words have no order, and looking for their best sequence would take minutes.
    by_word = replace(data.scored, decoding=replace(data.scored.decoding, best_sequence=False))
    scores = np.nan_to_num([score(data.metric, by_word, each) for each in shuffled])
    units, deviation = Units.of(data.scored), scores.std(ddof=1)
    if not units.are_rows:
        # A guess is lucky for all of a patient's rows at once, which shuffled rows cannot show.
        weights = units.resample(4 * _SHUFFLES, int(rng.integers(2**32)))
        drawn = np.nan_to_num(weighted_scores(data.metric, data.scored, predictions, weights))
        deviation = max(deviation, units.stretch * drawn.std())
    return float(scores.mean() - ndtri(share) * deviation)


def _reference_row(evidence: Evidence, best: int) -> int:
    """Return `best` or, if that is a pin that stands alone, the most tried encoder's best."""
    domain, points = evidence.space.domain, evidence.history.points
    encoders, ranked = domain.encoders(points), evidence.ranked()
    if encoders[best] < domain.encoder_count:
        return best
    counts = np.bincount(encoders[ranked])
    return max([best, *ranked], key=lambda row: counts[encoders[row]])


def _finalists(evidence: Evidence, uncertainty: Uncertainty, best: Recipe) -> list[Finalist]:
    """Score every recipe that was rerun by its confirmation trials alone."""
    recipes: list[Recipe] = []
    for record in evidence.records:
        is_rerun = record.stage == "confirm" and record.status == "complete"
        if is_rerun and record.recipe not in recipes:
            recipes.append(record.recipe)
    rows = [_rows_of(evidence, recipe, confirming=True) for recipe in recipes]
    baselines = _baselines(evidence, recipes, best)
    found = []
    for position, recipe in enumerate(recipes):
        roles = [role for role, holder in baselines.items() if holder == position]
        names = (evidence.records[row].name or "" for row in rows[position])
        is_finalist = recipe == best or any(name.startswith(FINALIST) for name in names)
        score = uncertainty.measured(rows[position])
        differences = {
            role: uncertainty.measured(rows[position], minus=rows[holder]).interval()
            for role, holder in baselines.items()
            if holder != position
        }
        found.append(
            Finalist(
                recipe=recipe,
                roles=[FINALIST, *roles] if is_finalist or not roles else roles,
                trials=[evidence.records[row].number for row in rows[position]],
                differences=differences,
                **dict(score.as_score()),
            )
        )
    return sorted(found, key=lambda finalist: -finalist.mean)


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


def _recommended_row(evidence: Evidence, usable: Sequence[Recipe]) -> int:
    """Find the trial with the best estimate, or one with fewer sources that is as good.

    If any recipe was rerun on fresh seeds, it is one of those, and none that lost there to the
    same recipe without its sources.
    """
    records, points = evidence.records, evidence.history.points

    def fresh_score(recipe: Recipe) -> float | None:
        rows = _rows_of(evidence, recipe, confirming=True)
        return fmean(records[row].score or 0.0 for row in rows) if rows else None

    def is_confirmed(row: int) -> bool:
        recipe = records[row].recipe
        own = fresh_score(recipe)
        plain = fresh_score(evidence.space.with_sources(recipe, evidence.space.required))
        return own is not None and (plain is None or own >= plain)

    ranked = evidence.ranked()
    ranked = [row for row in ranked if records[row].recipe in usable] or ranked
    rows = np.array([row for row in ranked if is_confirmed(row)] or ranked)
    tied = within(evidence.model, points[rows[0]], points[rows], 0, NEGLIGIBLE)
    return int(min(rows[tied], key=lambda row: len(records[row].recipe.sources)))


def _rows_of(evidence: Evidence, recipe: Recipe, *, confirming: bool = False) -> list[int]:
    """List the complete trials of a recipe, or only those that confirm it."""
    return [
        row
        for row, record in enumerate(evidence.records)
        if record.status == "complete"
        and (record.stage == "confirm" or not confirming)
        and record.recipe == recipe
    ]
