"""From finished trials to the answer, the shipped model and its one look at the test set."""

import time
from collections import Counter
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from taskpick.search.ensembling.ship import ship
from taskpick.search.ensembling.stage import search_ensemble
from taskpick.search.findings.conclude import conclude
from taskpick.search.runs.clock import RunClock
from taskpick.search.runs.folder import RunFolder
from taskpick.search.runs.records import TrialRecord
from taskpick.search.runs.study import Study
from taskpick.search.runs.summary import Best, SealedScore, Summary, TrackingLink
from taskpick.search.runs.tables import csv_text
from taskpick.spaces.errors import RunError
from taskpick.spaces.examples import Examples
from taskpick.spaces.files import write_atomically
from taskpick.spaces.prepare import Prepared
from taskpick.spaces.spec.data import MetricName
from taskpick.spaces.spec.model import Spec
from taskpick.trainers.export.model import Model
from taskpick.trainers.statistics.intervals import Score, score_labels

_LIBRARIES = ("taskpick", "torch", "transformers", "ray", "optuna", "mlflow")


def finish(
    spec: Spec,
    prepared: Prepared,
    study: Study,
    folder: RunFolder,
    clock: RunClock,
    link: TrackingLink,
) -> Summary:
    data, records = prepared.search, study.records
    _require_a_complete_trial(records)
    findings = conclude(spec, data, records, folder.load_predictions)
    ensemble = search_ensemble(spec, data, records, folder)
    ship(
        spec,
        data,
        records,
        folder,
        ensemble,
        credits={
            name: f"{source.licence}; {source.credit}"
            for name, source in prepared.audit.sources.items()
            if source.licence
        },
        text_columns=prepared.text_columns,
        preprocess=prepared.preprocess,
    )

    # Every choice has been made. Only now are the sealed rows touched.
    model = Model(folder.model)
    looks = _count_look(study, [len(records), ensemble.chosen.model_dump(mode="json")])
    test = _score_test(model, prepared.test, data.metric, folder)
    held_out = {
        name: _score(data.metric, examples, model.predict(examples.texts))
        for name, examples in prepared.held_out.items()
    }

    recipe, statuses = findings.recommended.recipe, Counter(record.status for record in records)
    return Summary(
        metric=data.metric,
        trials={status: statuses[status] for status in ("complete", "pruned", "failed")},
        best=Best(
            encoder=recipe.encoder,
            mode=recipe.mode,
            sources=list(recipe.sources),
            validation=findings.recommended.score,
        ),
        effects=findings.effects,
        test=SealedScore(**dict(test), looks=looks),
        mlflow=link,
        held_out=held_out,
        findings=findings,
        ensemble=ensemble,
        audit=prepared.audit,
        versions={name: version(name) for name in _LIBRARIES},
        seconds=clock.spent,
        finished_at=time.time(),
    )


def _require_a_complete_trial(records: Sequence[TrialRecord]) -> None:
    if not any(record.status == "complete" for record in records):
        last = f" The last one: {records[-1].reason}" if records else ""
        raise RunError(f"none of {len(records)} trials completed, so there is no model.{last}")


def _count_look(study: Study, state: Any) -> int:
    """Noted before scoring. Scoring the same state again after a kill is the same look."""
    looks = study.notes.get("looks", [])
    if looks[-1:] != [state]:
        study.note("looks", [*looks, state])
    return len(study.notes["looks"])


def _score(metric: MetricName, examples: Examples, predicted: Sequence[Any]) -> Score:
    if examples.labels is None:
        return Score(n=len(examples))
    return score_labels(metric, examples.labels, predicted)


def _score_test(model: Model, test: Examples, metric: MetricName, folder: RunFolder) -> Score:
    predicted = model.predict(test.texts)
    gold = [None] * len(test) if test.labels is None else test.labels
    rows = zip(test.row_numbers, map(_cell, gold), map(_cell, predicted), strict=True)
    write_atomically(folder.test_predictions, csv_text(("row", "gold", "prediction"), rows))
    return _score(metric, test, predicted)


def _cell(label: Any) -> Any:
    return " ".join(label) if isinstance(label, tuple) else label
