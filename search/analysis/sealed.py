"""Scores the baselines and the published pins on the sealed rows. Nothing is chosen from these."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from taskpick.search.ensembling.pool import Pool, pinned_design
from taskpick.search.store.findings import FINALIST, RECOMMENDED, Findings
from taskpick.search.store.folder import RunFolder
from taskpick.search.store.study import TrialRecord
from taskpick.search.store.summary import Baseline, PinScore
from taskpick.search.store.tables import csv_text
from taskpick.spaces.examples import Examples, Predictions
from taskpick.spaces.files import write_atomically
from taskpick.spaces.prepare import Prepared
from taskpick.spaces.recipe import Recipe
from taskpick.spaces.spec.ensemble import EnsemblePin
from taskpick.spaces.spec.model import Spec
from taskpick.trainers.member import load_member
from taskpick.trainers.statistics.comparisons import paired_lead
from taskpick.trainers.statistics.intervals import Score, score_labels
from taskpick.trainers.statistics.metrics import Labels
from taskpick.trainers.statistics.naive import naive_baseline

BySet = dict[str, Predictions]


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
        if names := [role for role in findings.roles_of(each) if role != FINALIST]:
            yield ", ".join(names), each.recipe, each.score


def score_pins(
    spec: Spec, prepared: Prepared, records: Sequence[TrialRecord], folder: RunFolder
) -> list[PinScore]:
    """This reads the test set's labels, so it belongs after the look has been counted."""
    trial_pins = [pin for pin in spec.pins if pin.published is not None]
    ensemble_pins = [p for p in spec.ensemble.pins if p.published is not None]
    if not trial_pins and not ensemble_pins:
        return []
    predictor = _Predictor(spec, prepared, records, folder)
    predicted = [(str(p.name), p.published, predictor.trial(str(p.name))) for p in trial_pins]
    predicted += [(p.name, p.published, predictor.ensemble(p)) for p in ensemble_pins]

    scores, lines = [], list[Sequence[Any]]()
    for name, published, by_set in predicted:
        obtained = {}
        for part, predictions in by_set.items():
            examples = predictor.sets[part]
            labels = examples.decode(predictions)
            obtained[part] = (
                Score(n=len(examples))
                if examples.labels is None
                else score_labels(prepared.search.metric, examples.labels, labels)
            )
            lines += ((name, part, *cells) for cells in _rows(examples, labels))
        scores.append(PinScore(name=name, published=published or {}, obtained=obtained))
    header = ("pin", "set", "row", "gold", "prediction")
    write_atomically(folder.pin_predictions, csv_text(header, lines))
    return scores


class _Predictor:
    """Each member is loaded once, however many pins share it."""

    def __init__(
        self, spec: Spec, prepared: Prepared, records: Sequence[TrialRecord], folder: RunFolder
    ) -> None:
        self._sealed: Mapping[str, Examples] = {**prepared.held_out, "test": prepared.test}
        self.sets = {"validation": prepared.search.scored, **self._sealed}
        self._records = [r for r in records if r.stage == "pin" and r.status == "complete"]
        self._folder = folder
        self._stored = {r.number: folder.load_predictions(r.number) for r in self._records}
        self._pool = Pool(spec.ensemble, prepared.search, self._stored, spec.search.seed)
        self._members: dict[int, BySet] = {}

    def trial(self, name: str) -> BySet:
        number = {record.name: record.number for record in self._records}.get(name)
        if number is None:
            return {}
        return {"validation": self._stored[number], **self._member(number)}

    def ensemble(self, pin: EnsemblePin) -> BySet:
        design = pinned_design(pin, self._records)
        if design is None:
            return {}
        members = [self._member(number) for number in design.trials]
        by_set = {"validation": self._pool.cross_validate(design)}
        for part, examples in self._sealed.items() if all(members) else ():
            by_set[part] = self._pool.predict(design, examples, [each[part] for each in members])
        return by_set

    def _member(self, number: int) -> BySet:
        if number not in self._members and self._folder.weights(number).is_dir():
            member = load_member(self._folder.weights(number))
            self._members[number] = {k: member.predict(v.texts) for k, v in self._sealed.items()}
        return self._members.get(number, {})


def _rows(examples: Examples, predicted: Sequence[Any]) -> Iterator[list[Any]]:
    gold = examples.labels or [None] * len(examples)
    for row in zip(examples.row_numbers, gold, predicted, strict=True):
        yield [" ".join(cell) if isinstance(cell, tuple) else cell for cell in row]
