"""What the shipped model is shown beside. Nothing is chosen from these scores."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from taskpick.search.findings.results import Findings
from taskpick.search.planning.confirmation import FINALIST
from taskpick.search.review.wording import RECOMMENDED, roles
from taskpick.search.runs.folder import RunFolder
from taskpick.search.runs.records import TrialRecord
from taskpick.search.runs.summary import Baseline
from taskpick.spaces.examples import Predictions
from taskpick.spaces.prepare import Prepared
from taskpick.spaces.recipe import Recipe
from taskpick.trainers.member import load_member
from taskpick.trainers.statistics.comparisons import paired_lead
from taskpick.trainers.statistics.intervals import score_labels
from taskpick.trainers.statistics.metrics import Labels
from taskpick.trainers.statistics.naive import naive_baseline


def score_baselines(
    prepared: Prepared,
    records: Sequence[TrialRecord],
    findings: Findings,
    folder: RunFolder,
    shipped: Labels,
    by_trial: Mapping[int, Predictions],
) -> list[Baseline]:
    """`shipped` is the model's test predictions, and `by_trial` its members'.

    This belongs to the same look as they do.
    """
    test, metric = prepared.test, prepared.search.metric

    def tested(predicted: Labels) -> dict[str, Any]:
        return {
            "test": score_labels(metric, test.gold, predicted),
            "lead": paired_lead(metric, test.gold, shipped, predicted),
        }

    def predictions_of(trial: int) -> Predictions:
        if trial in by_trial:
            return by_trial[trial]
        return load_member(folder.weights(trial)).predict(test.texts)

    kept = [records[number] for number in folder.trials_with_weights() if number < len(records)]
    baselines = []
    for name, recipe, validation in _recipes(findings):
        own = [each.number for each in kept if (each.recipe, each.status) == (recipe, "complete")]
        scores = {}
        if own and test.labels is not None:
            trial = max(own, key=lambda number: (number in by_trial, number))
            scores = tested(test.decode(predictions_of(trial))) | {"trial": trial}
        baselines.append(Baseline(name=name, recipe=recipe.label, validation=validation, **scores))
    if test.labels is not None:
        naive = naive_baseline(test.form)
        predicted = naive.fit(prepared.search.train)(test.texts)
        baselines.append(Baseline(name=naive.name, **tested(predicted)))
    return baselines


def _recipes(findings: Findings) -> Iterator[tuple[str, Recipe, float]]:
    """The recommended recipe and the baselines, each with its roles and validation score."""
    best = findings.recommended
    if all(each.recipe != best.recipe for each in findings.finalists):
        yield RECOMMENDED, best.recipe, best.score
    for each in findings.finalists:
        if names := [role for role in roles(each, findings) if role != FINALIST]:
            yield ", ".join(names), each.recipe, each.score
