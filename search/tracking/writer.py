"""Brings MLflow's runs to the state that entries describe, sending only what they lack."""

import json
import math
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from mlflow import MlflowClient, MlflowException
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, Run, RunTag
from sqlalchemy.exc import OperationalError

from taskpick.search.console import printable
from taskpick.search.tracking.entries import PARENT, SHIPPED, MlflowRun, valid_key
from taskpick.search.tracking.pyfunc_model import log_model

RUN_TAG = "taskpick.run"
ENTRY_TAG = "taskpick.entry"
_FINISHED_TAG = "taskpick.finished"
_MODEL_TAG = "taskpick.model"
_LONGEST_NAME = 250
"""SQLite takes longer names, and PostgreSQL and MySQL refuse them."""
_LONGEST_VALUE = 6000
_PASSING_STATUSES = (408, 409, 429, 499)


def is_permanent(error: Exception, *, on_server: bool) -> bool:
    """Say whether sending the same again would fail again."""
    if not isinstance(error, MlflowException):
        # A missing driver or a damaged file stays so. Networks and locks recover.
        return not isinstance(error, OSError | sqlite3.OperationalError | OperationalError)
    status = error.get_http_status_code()
    if error.error_code == "RESOURCE_ALREADY_EXISTS":
        return False  # Another run has just made the experiment.
    # The client reports a server that it cannot reach as a 500.
    return status not in _PASSING_STATUSES and (status < 500 or (status == 500 and not on_server))


@dataclass
class _Held:
    """Remembers what MLflow holds of one run."""

    run_id: str
    name: str
    status: str
    params: set[str]
    tags: dict[str, str]
    metrics: dict[str, float]

    @classmethod
    def of(cls, run: Run) -> "_Held":
        info, data = run.info, run.data
        return cls(
            info.run_id, info.run_name, info.status, {*data.params}, {**data.tags}, {**data.metrics}
        )


class Writer:
    """Writes the entries of one search. After any error, make a new one."""

    def __init__(
        self, uri: str, experiment: str, run_key: str, artifacts: Path | None, parent: MlflowRun
    ) -> None:
        """`artifacts` is where a new experiment keeps its files; a server decides for itself."""
        self._client = MlflowClient(uri)
        self._run_key = run_key
        self.experiment_id = self._experiment(experiment, artifacts)
        location = self._client.get_experiment(self.experiment_id).artifact_location
        self.keeps_files_here = artifacts is not None and urlsplit(location).scheme in ("file", "")
        self._held = {run.data.tags[ENTRY_TAG]: _Held.of(run) for run in self._existing_runs()}
        self.parent_id = (self._held.get(PARENT) or self._create(parent)).run_id

    def write(self, entry: MlflowRun) -> None:
        held = self._held.get(entry.key) or self._create(entry)
        if entry.tags.get("role") == SHIPPED and entry.tags["stage"] == "ensemble":
            self._ship_only(held, entry.name)
        self._log_changes(held, entry)
        stamp = repr(entry.ended_at) + (" with model" if entry.model else "")
        is_new = entry.ended_at is None or held.tags.get(_FINISHED_TAG) != stamp
        if is_new:
            self._log_attachments(held, entry, stamp)
        if entry.ended_at is not None and (is_new or held.status != entry.status):
            self._client.set_terminated(held.run_id, entry.status, _milliseconds(entry.ended_at))
            self._set_tag(held, _FINISHED_TAG, stamp)
        elif held.status != entry.status:
            self._client.update_run(held.run_id, entry.status)
        held.status = entry.status

    def _ship_only(self, shipped: _Held, name: str) -> None:
        """Take the mark from the ensembles that were shipped before the run was extended."""
        for held in self._held.values():
            is_marked = (held.tags.get("stage"), held.tags.get("role")) == ("ensemble", SHIPPED)
            if is_marked and held is not shipped:
                self._rename(held, held.name.removeprefix(f"{SHIPPED}: "))
                self._client.delete_tag(held.run_id, "role")
                del held.tags["role"]
        if shipped.tags.get("role") != SHIPPED:
            self._rename(shipped, _name(name))

    def _rename(self, held: _Held, name: str) -> None:
        if held.name != name:
            self._client.update_run(held.run_id, name=name)
            held.name = name

    def _log_changes(self, held: _Held, entry: MlflowRun) -> None:
        params = {
            key: _value(value)
            for name, value in entry.params.items()
            if value is not None and (key := valid_key(name)) not in held.params
        }
        tags = {
            key: _value(value)
            for name, value in entry.tags.items()
            if value is not None and held.tags.get(key := valid_key(name)) != _value(value)
        }
        metrics = {
            key: value
            for name, value in entry.metrics.items()
            if value is not None
            and math.isfinite(value)
            and held.metrics.get(key := valid_key(name)) != value
        }
        if params or tags or metrics:
            self._client.log_batch(
                held.run_id,
                metrics=[Metric(*each, _time(entry), entry.step) for each in metrics.items()],
                params=[Param(*each) for each in params.items()],
                tags=[RunTag(*each) for each in tags.items()],
            )
            held.params.update(params)
            held.tags.update(tags)
            held.metrics.update(metrics)
        for key in (valid_key(name) for name, value in entry.tags.items() if value is None):
            if held.tags.pop(key, None) is not None:
                self._client.delete_tag(held.run_id, key)

    def _log_attachments(self, held: _Held, entry: MlflowRun, stamp: str) -> None:
        points = [
            Metric(valid_key(name), value, _time(entry), step)
            for name, curve in entry.curves.items()
            for step, value in curve
            if math.isfinite(value)
        ]
        if points:
            self._client.log_batch(held.run_id, metrics=points)
        if entry.data_sets:
            self._client.log_inputs(held.run_id, list(_inputs(entry)))
        for name, text in entry.texts.items():
            self._client.log_text(held.run_id, text, name)
        if entry.model is not None and held.tags.get(_MODEL_TAG) != stamp:
            ours = f"source_run_id = '{held.run_id}'"
            for earlier in self._client.search_logged_models([self.experiment_id], ours):
                if earlier.status != "READY":
                    self._client.delete_logged_model(earlier.model_id)
            log_model(self._client, held.run_id, entry.model)
            self._set_tag(held, _MODEL_TAG, stamp)

    def _set_tag(self, held: _Held, key: str, value: str) -> None:
        self._client.set_tag(held.run_id, key, value)
        held.tags[key] = value

    def _experiment(self, name: str, artifacts: Path | None) -> str:
        found = self._client.get_experiment_by_name(name)
        if found and found.lifecycle_stage != "active":
            raise MlflowException.invalid_parameter_value(
                f"the experiment {name!r} is deleted; restore it, or change tracking.experiment"
            )
        if found:
            return str(found.experiment_id)
        # Without this tag the UI opens in its view for generative models.
        tags = {"mlflow.experimentKind": "custom_model_development"}
        return self._client.create_experiment(name, artifacts.as_uri() if artifacts else None, tags)

    def _existing_runs(self) -> Iterator[Run]:
        ours, token = f"tags.`{RUN_TAG}` = '{self._run_key}'", None
        while True:
            page = self._client.search_runs([self.experiment_id], ours, page_token=token)
            yield from page
            if not (token := page.token):
                return

    def _create(self, entry: MlflowRun) -> _Held:
        tags = {RUN_TAG: self._run_key, ENTRY_TAG: entry.key}
        if entry.key != PARENT:
            tags["mlflow.parentRunId"] = self.parent_id
        started = _milliseconds(entry.started_at)
        run = self._client.create_run(self.experiment_id, started, tags, _name(entry.name))
        self._held[entry.key] = _Held.of(run)
        return self._held[entry.key]


def _name(name: str) -> str:
    name = printable(name)
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 3]}..."


def _value(value: object) -> str:
    return printable(str(value))[:_LONGEST_VALUE]


def _milliseconds(unix_time: float) -> int:
    return round(unix_time * 1000)


def _time(entry: MlflowRun) -> int:
    # MLflow drops a repeat of the same value, step and time, so the time must not be the clock's.
    return _milliseconds(entry.ended_at or entry.started_at)


def _inputs(entry: MlflowRun) -> Iterator[DatasetInput]:
    for name, examples in entry.data_sets.items():
        profile = json.dumps({"num_rows": len(examples), "kind": examples.kind})
        source = json.dumps({"tags": {"spec": name}})
        data_set = Dataset(_name(name), examples.fingerprint, "code", source, profile=profile)
        yield DatasetInput(data_set, [InputTag("mlflow.data.context", name.partition(".")[0])])
