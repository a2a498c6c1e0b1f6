"""MLflow's UI on one run: served on loopback by this process alone, so nothing is left running."""

import os
import socket
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, urlencode

from sqlalchemy import make_url

from taskpick.search.runs.folder import RunFolder
from taskpick.search.runs.opening import stored_spec
from taskpick.search.runs.storage import sqlite_address
from taskpick.search.runs.study import open_study
from taskpick.search.runs.summary import Summary
from taskpick.search.tracking.addresses import configured_tracking_uri, is_server, without_secrets
from taskpick.search.tracking.entries import PARENT, valid_key
from taskpick.search.tracking.local_store import prepare_store
from taskpick.spaces.errors import InputError
from taskpick.spaces.spec.model import Spec

_HOST = "127.0.0.1"
_USUAL_PORT = 5000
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
    experiment, parent = _find_parent(uri, spec, key)
    if is_server(uri):
        announce(_links(without_secrets(uri), experiment, parent, spec, served_here=False))
        return
    with _listen(port) as listener:
        base = f"http://{_HOST}:{listener.getsockname()[1]}"
        _serve(uri, listener, lambda: announce(_links(base, experiment, parent, spec, True)))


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


def _find_parent(uri: str, spec: Spec, key: str | None) -> tuple[str, str]:
    from mlflow import MlflowClient

    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    client = MlflowClient(uri)
    ours = f"tags.`taskpick.run` = '{key}' and tags.`taskpick.entry` = '{PARENT}'"
    experiment = client.get_experiment_by_name(spec.tracking.experiment)
    if experiment and (runs := client.search_runs([experiment.experiment_id], ours)):
        return experiment.experiment_id, runs[0].info.run_id
    raise InputError(
        f"MLflow at {without_secrets(uri)} does not hold this run. "
        "Repeat the `taskpick run` command, which fills it in."
    )


def _links(base: str, experiment: str, parent: str, spec: Spec, served_here: bool) -> Links:
    columns = ["metrics.`validation`", "metrics.`seconds`", "tags.`stage`", "tags.`status`"]
    columns += [f"params.`{valid_key(name)}`" for name in spec.ranges]
    view = {
        "workflowType": "machine_learning",
        "searchFilter": f"tags.`mlflow.parentRunId` = '{parent}'",
        "orderByKey": columns[0],
        "orderByAsc": "false",
        "selectedColumns": ",".join(columns),
    }
    runs = f"{base.rstrip('/')}/#/experiments/{experiment}/runs"
    table = f"{runs}?{urlencode(view, quote_via=quote)}"
    return Links(table, f"{runs}/{parent}?workflowType=machine_learning", served_here)


def _listen(port: int | None) -> socket.socket:
    try:
        return socket.create_server((_HOST, _USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return socket.create_server((_HOST, 0))
        raise InputError(
            f"--port: cannot listen on {port} ({os.strerror(error.errno or 0)}). "
            "Give another, or leave it out."
        ) from error


def _serve(uri: str, listener: socket.socket, ready: Callable[[], None]) -> None:
    # This is how `mlflow server` tells its workers, which are not needed here, where the store is.
    os.environ["_MLFLOW_SERVER_FILE_STORE"] = uri
    import uvicorn
    from mlflow.server.fastapi_app import app

    # The start-up hook is for MLflow's assistant and jobs, and removes Docker containers.
    config = uvicorn.Config(app, lifespan="off", log_level="critical", timeout_graceful_shutdown=1)
    ready()
    uvicorn.Server(config).run([listener])
