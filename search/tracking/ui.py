"""Finds a run in MLflow, and serves MLflow's UI on loopback from this process alone."""

import json
import os
import socket
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import uvicorn
from sqlalchemy import make_url
from starlette.applications import Starlette
from starlette.responses import HTMLResponse, Response
from starlette.routing import Mount, Route

from taskpick.search.console import without_secrets
from taskpick.search.sampling.evidence import source_param
from taskpick.search.store.folder import RunFolder
from taskpick.search.store.opening import stored_spec
from taskpick.search.store.storage import sqlite_address
from taskpick.search.store.study import open_study
from taskpick.search.store.summary import Summary
from taskpick.search.tracking.addresses import configured_tracking_uri, is_server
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
_HOST = "127.0.0.1"
_USUAL_PORT = 5000
_ASSISTANT = "/ajax-api/3.0/mlflow/assistant"
_PANEL_SHOWN = "mlflow.assistant.fab.autoOpenedOnFirstLoad_v1"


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


def listen(port: int | None) -> socket.socket:
    try:
        return socket.create_server((_HOST, _USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return socket.create_server((_HOST, 0))
        raise InputError(
            f"--port: cannot listen on {port} ({os.strerror(error.errno or 0)}). "
            "Give another, or leave it out."
        ) from error


def serve(
    uri: str, listener: socket.socket, shortcuts: Mapping[str, str], ready: Callable[[], None]
) -> None:
    """`shortcuts` maps paths of our own to addresses within the UI."""
    # This is how `mlflow server` tells its workers, which are not needed here, where the store is.
    os.environ["_MLFLOW_SERVER_FILE_STORE"] = uri
    with warnings.catch_warnings(action="ignore"):
        from mlflow.server.fastapi_app import app

    routes = [
        *(Route(path, _redirect(address)) for path, address in shortcuts.items()),
        # MLflow's assistant runs shell commands and contacts language models.
        Mount(_ASSISTANT, Response(status_code=404)),
        Mount("/", app),
    ]
    config = uvicorn.Config(
        Starlette(routes=routes), lifespan="off", log_level="critical", timeout_graceful_shutdown=1
    )
    ready()
    uvicorn.Server(config).run([listener])


def _redirect(address: str) -> HTMLResponse:
    """By script, which can also keep the assistant's panel from opening over the table."""
    return HTMLResponse(
        f"<script>localStorage.setItem('{_PANEL_SHOWN}', 'true');"
        f"location.replace({json.dumps(address)})</script>"
    )
