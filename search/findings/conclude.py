"""From a run's trials to its findings."""

from collections.abc import Callable, Sequence

import numpy as np

from taskpick.search.findings.answer import write_answer
from taskpick.search.findings.comparisons import finalists, recommended_row, rows_of
from taskpick.search.findings.effects import judged, source_effects
from taskpick.search.findings.results import Estimate, Findings, Recommendation
from taskpick.search.findings.uncertainty import Uncertainty
from taskpick.search.runs.records import TrialRecord
from taskpick.search.sampling.evidence import Evidence
from taskpick.search.sampling.space import RecipeSpace
from taskpick.spaces.errors import RunError
from taskpick.spaces.examples import Predictions
from taskpick.spaces.search_data import SearchData
from taskpick.spaces.spec.model import Spec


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
