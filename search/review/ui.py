"""Finding a run in MLflow, and the links that open its UI on that run."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import make_url

from taskpick.search.review.ui_server import listen, serve
from taskpick.search.runs.folder import RunFolder
from taskpick.search.runs.opening import stored_spec
from taskpick.search.runs.storage import sqlite_address
from taskpick.search.runs.study import open_study
from taskpick.search.runs.summary import Summary
from taskpick.search.sampling.space import source_param
from taskpick.search.tracking.addresses import configured_tracking_uri, is_server, without_secrets
from taskpick.search.tracking.entries import PARENT, valid_key
from taskpick.search.tracking.local_store import prepare_store
from taskpick.spaces.errors import InputError
from taskpick.spaces.spec.model import Spec

_MOST_PARAMETERS = 30
"""A stored view has a limited length."""
_OFFLINE = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
}


class Links(NamedTuple):
    leaderboard: str
    search: str
    served_here: bool


def show_ui(folder: RunFolder, port: int | None, announce: Callable[[Links], None]) -> None:
    """Serves until interrupted, unless the run is on a server, which needs only its links."""
    with open_study(folder) as study:
        key, spec = study.notes.get("key"), stored_spec(folder)
    uri = _tracking_uri(folder, spec)
    os.environ.update(_OFFLINE)
    addresses = _addresses(uri, spec, key)
    if is_server(uri):
        table, parent = (without_secrets(uri).rstrip("/") + each for each in addresses.values())
        announce(Links(table, parent, served_here=False))
        return
    with listen(port) as listener:
        table, parent = ("http://{}:{}{}".format(*listener.getsockname(), to) for to in addresses)
        serve(uri, listener, addresses, lambda: announce(Links(table, parent, served_here=True)))


def _tracking_uri(folder: RunFolder, spec: Spec) -> str:
    """The folder's own store comes first, so that a run can be moved."""
    if folder.mlflow_store.exists():
        prepare_store(folder)
        return sqlite_address(folder.mlflow_store.absolute())
    stored = Summary.load(folder).mlflow.tracking_uri if folder.summary.exists() else None
    stored, given = stored or spec.tracking.uri, configured_tracking_uri(None)
    # A run folder never holds a password, so that has to come from the environment.
    uri = given if given and stored in (None, without_secrets(given)) else stored
    if uri is None or _is_missing_file(uri):
        raise InputError(
            f"{folder.root} has no {folder.mlflow_store.name}. If it was logged elsewhere, set "
            "MLFLOW_TRACKING_URI; otherwise repeat the `taskpick run` command, which fills it in."
        )
    return uri


def _is_missing_file(uri: str) -> bool:
    """MLflow would create it."""
    return uri.startswith("sqlite:") and not Path(make_url(uri).database or "").exists()


def _addresses(uri: str, spec: Spec, key: str | None) -> dict[str, str]:
    """Of the runs table and of the parent run, within the UI."""
    from mlflow import MlflowClient

    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    client = MlflowClient(uri)
    ours = f"tags.`taskpick.run` = '{key}' and tags.`taskpick.entry` = '{PARENT}'"
    experiment = client.get_experiment_by_name(spec.tracking.experiment)
    if not (experiment and (found := client.search_runs([experiment.experiment_id], ours))):
        raise InputError(
            f"MLflow at {without_secrets(uri)} does not hold this run. "
            "Repeat the `taskpick run` command, which fills it in."
        )
    parent, runs = found[0].info.run_id, f"/#/experiments/{experiment.experiment_id}/runs"
    # A link cannot choose the columns, but it can name a view that is stored with the experiment.
    view = json.dumps(_view(parent, spec))
    client.set_experiment_tag(experiment.experiment_id, f"mlflow.sharedViewState.{parent}", view)
    return {
        "/leaderboard": f"{runs}?workflowType=machine_learning&viewStateShareKey={parent}",
        "/run": f"{runs}/{parent}?workflowType=machine_learning",
    }


def _view(parent: str, spec: Spec) -> dict[str, object]:
    parameters = [*spec.ranges, *map(source_param, spec.sources)][:_MOST_PARAMETERS]
    columns = ["metrics.`validation`", "tags.`stage`", "tags.`status`"]
    columns += [f"params.`{valid_key(name)}`" for name in parameters]
    return {
        "searchFilter": f"tags.`mlflow.parentRunId` = '{parent}'",
        "orderByKey": columns[0],
        "orderByAsc": False,
        "selectedColumns": columns,
        "columnOrder": columns,
    }
