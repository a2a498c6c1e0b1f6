"""Ends a run: draws its findings, ships a model, scores the test set once and writes the report."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from taskpick.search.analysis import errors as analysing
from taskpick.search.analysis.conclude import conclude
from taskpick.search.analysis.sealed import score_baselines, score_pins
from taskpick.search.ensembling.choice import search_ensemble
from taskpick.search.ensembling.ship import ship
from taskpick.search.planning.budget import RunClock
from taskpick.search.report.leaderboard import leaderboard_csv
from taskpick.search.report.page import render_report
from taskpick.search.store.findings import EnsembleResult, Findings
from taskpick.search.store.folder import RunFolder
from taskpick.search.store.opening import data_sets
from taskpick.search.store.study import Study, TrialRecord
from taskpick.search.store.summary import Best, FinishedRun, SealedScore, Summary, TrackingLink
from taskpick.search.store.tables import PREDICTIONS_HEADER, csv_text
from taskpick.spaces.errors import RunError
from taskpick.spaces.examples import Examples
from taskpick.spaces.files import write_atomically
from taskpick.spaces.kinds import MetricName
from taskpick.spaces.prepare import Prepared
from taskpick.spaces.spec.model import Spec
from taskpick.trainers.export.model import Model
from taskpick.trainers.statistics.analysis import label_cell
from taskpick.trainers.statistics.intervals import Score, score_labels
from taskpick.trainers.statistics.metrics import Labels

_LIBRARIES = ("taskpick", "torch", "transformers", "ray", "optuna", "mlflow")


@dataclass(frozen=True)
class Ending:
    spec: Spec
    prepared: Prepared
    study: Study
    folder: RunFolder
    clock: RunClock
    link: TrackingLink

    def conclude(self) -> Findings:
        records = self.study.records
        _require_a_complete_trial(records)
        return conclude(self.spec, self.prepared.search, records, self.folder.load_predictions)

    def ship_ensemble(self) -> EnsembleResult:
        spec, prepared, records, folder = self.spec, self.prepared, self.study.records, self.folder
        ensemble = search_ensemble(spec, prepared.search, records, folder)
        ship(
            spec,
            prepared.search,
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
        return ensemble

    def score_sealed_rows(self, findings: Findings, ensemble: EnsembleResult) -> Summary:
        spec, prepared, study, folder = self.spec, self.prepared, self.study, self.folder
        data, records, test = prepared.search, study.records, prepared.test
        details = analysing.analyse_run(spec, data, records, findings, ensemble.chosen, folder)

        # Every choice has been made. Only now are the sealed rows touched.
        model = Model(folder.model)
        looks = _count_look(study, [len(records), ensemble.chosen.model_dump(mode="json")])
        blended, by_member = model.predict_with_members(test.texts)
        predicted, chosen = test.decode(blended), ensemble.chosen
        by_trial = {} if chosen.merged else dict(zip(chosen.trials, by_member, strict=True))
        _save_test_predictions(test, predicted, folder)
        if test.labels is not None:
            details.fit = analysing.fit_on("test", test, predicted)

        statuses = Counter(record.status for record in records)
        summary = Summary(
            metric=data.metric,
            trials={status: statuses[status] for status in ("complete", "pruned", "failed")},
            best=_best(findings),
            effects=findings.effects,
            test=SealedScore(**dict(_score(data.metric, test, predicted)), looks=looks),
            mlflow=self.link,
            held_out={
                name: _score(data.metric, examples, model.predict(examples.texts))
                for name, examples in prepared.held_out.items()
            },
            baselines=score_baselines(prepared, records, findings, folder, predicted, by_trial),
            pins=score_pins(spec, prepared, records, folder),
            findings=findings,
            ensemble=ensemble,
            errors=details.errors.without_text(),
            audit=prepared.audit,
            fingerprints={name: each.fingerprint for name, each in data_sets(prepared).items()},
            versions={name: version(name) for name in _LIBRARIES},
            seconds=self.clock.spent,
            finished_at=time.time(),
        )
        _write_review(FinishedRun(folder, spec, records, summary, details))
        return summary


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


def _save_test_predictions(test: Examples, predicted: Labels, folder: RunFolder) -> None:
    gold = [None] * len(test) if test.labels is None else test.labels
    rows = zip(test.row_numbers, map(label_cell, gold), map(label_cell, predicted), strict=True)
    write_atomically(folder.test_predictions, csv_text(PREDICTIONS_HEADER, rows))


def _score(metric: MetricName, examples: Examples, predicted: Labels) -> Score:
    if examples.labels is None:
        return Score(n=len(examples))
    return score_labels(metric, examples.labels, predicted)


def _best(findings: Findings) -> Best:
    recipe, score = findings.recommended.recipe, findings.recommended.score
    return Best(
        encoder=recipe.encoder, mode=recipe.mode, sources=[*recipe.sources], validation=score
    )


def _write_review(run: FinishedRun) -> None:
    run.details.save(run.folder)
    table = leaderboard_csv(run.records, run.spec, run.summary.findings.estimates)
    write_atomically(run.folder.trials_table, table)
    write_atomically(run.folder.report, render_report(run))
