"""MLflow's UI, served on loopback by this process alone, so that nothing is left running."""

import json
import os
import socket
import warnings
from collections.abc import Callable, Mapping

import uvicorn
from starlette.applications import Starlette
from starlette.responses import HTMLResponse, Response
from starlette.routing import Mount, Route

from taskpick.spaces.errors import InputError

_HOST = "127.0.0.1"
_USUAL_PORT = 5000
_ASSISTANT = "/ajax-api/3.0/mlflow/assistant"
_PANEL_SHOWN = "mlflow.assistant.fab.autoOpenedOnFirstLoad_v1"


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
