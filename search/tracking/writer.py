"""Bringing MLflow's runs to the state that entries describe, once each, however often asked."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, Run, RunTag

from taskpick.search.tracking.entries import PARENT, Entry, valid_key
from taskpick.search.tracking.pyfunc_model import log_model

_RUN_TAG = "taskpick.run"
_ENTRY_TAG = "taskpick.entry"
_FINISHED_TAG = "taskpick.finished"
_MODEL_TAG = "taskpick.model"


class Writer:
    def __init__(self, uri: str, experiment: str, run_key: str, artifacts: Path | None) -> None:
        """`artifacts` is where a new experiment keeps its files; a server decides for itself."""
        self._client = MlflowClient(uri)
        self._run_key = run_key
        self.experiment_id = self._experiment(experiment, artifacts)
        location = self._client.get_experiment(self.experiment_id).artifact_location
        self.keeps_files_here = artifacts is not None and urlsplit(location).scheme in ("file", "")
        runs = {run.data.tags[_ENTRY_TAG]: run for run in self._existing_runs()}
        self.run_ids: dict[str, str] = {key: run.info.run_id for key, run in runs.items()}
        self._finished = {key: run.data.tags.get(_FINISHED_TAG) for key, run in runs.items()}

    def write(self, entry: Entry) -> None:
        stamp = repr(entry.ended_at) + (" with model" if entry.model else "")
        if entry.ended_at is not None and self._finished.get(entry.key) == stamp:
            return
        run_id = self.run_ids.get(entry.key) or self._create(entry)
        self._client.log_batch(
            run_id,
            metrics=list(_metrics(entry)),
            params=[Param(valid_key(k), str(v)[:6000]) for k, v in entry.params.items()],
            tags=[RunTag(valid_key(k), str(v)) for k, v in entry.tags.items() if v is not None],
        )
        if entry.data_sets:
            self._client.log_inputs(run_id, list(_inputs(entry)))
        for name, text in entry.texts.items():
            self._client.log_text(run_id, text, name)
        if entry.model is not None:
            self._log_model_once(run_id, entry.model, stamp)
        if entry.ended_at is None and self._finished.get(entry.key):
            self._client.update_run(run_id, entry.status)
        if entry.ended_at is not None:
            self._client.set_terminated(run_id, entry.status, _milliseconds(entry.ended_at))
            self._client.set_tag(run_id, _FINISHED_TAG, stamp)
            self._finished[entry.key] = stamp

    def _log_model_once(self, run_id: str, model: Path, stamp: str) -> None:
        if self._client.get_run(run_id).data.tags.get(_MODEL_TAG) == stamp:
            return
        ours = f"source_run_id = '{run_id}'"
        for earlier in self._client.search_logged_models([self.experiment_id], ours):
            if earlier.status != "READY":
                self._client.delete_logged_model(earlier.model_id)
        log_model(self._client, run_id, model)
        self._client.set_tag(run_id, _MODEL_TAG, stamp)

    def _experiment(self, name: str, artifacts: Path | None) -> str:
        if found := self._client.get_experiment_by_name(name):
            return str(found.experiment_id)
        # Without this tag the UI opens in its view for generative models.
        tags = {"mlflow.experimentKind": "custom_model_development"}
        return self._client.create_experiment(name, artifacts.as_uri() if artifacts else None, tags)

    def _existing_runs(self) -> Iterator[Run]:
        ours, token = f"tags.`{_RUN_TAG}` = '{self._run_key}'", None
        while True:
            page = self._client.search_runs([self.experiment_id], ours, page_token=token)
            yield from page
            if not (token := page.token):
                return

    def _create(self, entry: Entry) -> str:
        tags = {_RUN_TAG: self._run_key, _ENTRY_TAG: entry.key}
        if entry.key != PARENT:
            tags["mlflow.parentRunId"] = self.run_ids[PARENT]
        started = _milliseconds(entry.started_at)
        run = self._client.create_run(self.experiment_id, started, tags, entry.name)
        self.run_ids[entry.key] = run.info.run_id
        return self.run_ids[entry.key]


def _milliseconds(unix_time: float) -> int:
    return round(unix_time * 1000)


def _metrics(entry: Entry) -> Iterator[Metric]:
    # MLflow drops a repeat of the same value, step and time, so the time must not be the clock's.
    time = _milliseconds(entry.ended_at or entry.started_at)
    single = {name: [(0, value)] for name, value in entry.metrics.items() if value is not None}
    for name, points in {**single, **entry.curves}.items():
        for step, value in points:
            if math.isfinite(value):
                yield Metric(valid_key(name), value, time, step)


def _inputs(entry: Entry) -> Iterator[DatasetInput]:
    for name, examples in entry.data_sets.items():
        profile = json.dumps({"num_rows": len(examples), "kind": examples.kind})
        source = json.dumps({"tags": {"spec": name}})
        data_set = Dataset(name, examples.fingerprint, "code", source, profile=profile)
        yield DatasetInput(data_set, [InputTag("mlflow.data.context", name.partition(".")[0])])
