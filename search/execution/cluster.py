"""Connects to Ray: a private one on this machine, or a cluster that is sent our code."""

import json
import logging
import os
import shutil
import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import resources
from pathlib import Path
from unittest import mock

import ray
from ray.exceptions import AuthenticationError

from taskpick.search.console import without_secrets
from taskpick.search.execution.placement import Node
from taskpick.search.execution.private import private_ray
from taskpick.spaces.errors import InputError, RunError

_PACKAGES = ("spaces", "trainers", "search")
_CONNECT_SECONDS = 10


class Cluster:
    """Connects on first use. A connection that the caller made is used as it is, and left open."""

    def __init__(self, address: str | None) -> None:
        self._address = address or os.environ.get("RAY_ADDRESS") or "local"
        self._connection = ExitStack()
        self.is_private = self._address == "local" and not ray.is_initialized()

    def nodes(self) -> list[Node]:
        if not ray.is_initialized():
            self._connection.enter_context(
                private_ray() if self.is_private else joined_ray(self._address)
            )
        return [node["Resources"] for node in ray.nodes() if node["Alive"]]

    def close(self) -> None:
        self._connection.close()


@contextmanager
def joined_ray(address: str) -> Iterator[None]:
    _check_address(address)
    try:
        _join(address)
        yield
    finally:
        ray.shutdown()


def _check_address(address: str) -> None:
    if "://" in address:
        raise InputError(
            f"{without_secrets(address)} is an address for Ray Client or the dashboard. Run "
            "taskpick on one of the cluster's nodes with --address HOST:6379 or --address auto, "
            "or send it there with `ray job submit`."
        )
    host, _, port = address.rpartition(":")
    # Ray itself would go on trying for minutes.
    if port.isdigit() and not _listens(host.strip("[]"), int(port)):
        raise _no_answer(address)


def _listens(host: str, port: int) -> bool:
    try:
        socket.create_connection((host, port), _CONNECT_SECONDS).close()
    except (OSError, OverflowError):
        # To Ray these names mean the machine's own address, where a head may listen alone.
        own = ray.util.get_node_ip_address() if host in ("localhost", "127.0.0.1") else host
        return own != host and _listens(own, port)
    return True


def _join(address: str) -> None:
    # Lets our list of modules replace a submitted job's, which it includes.
    override = mock.patch.dict(os.environ, {"RAY_OVERRIDE_JOB_RUNTIME_ENV": "1"})
    with tempfile.TemporaryDirectory(prefix="taskpick-") as scratch, override:
        try:
            ray.init(
                address=address,
                log_to_driver=False,
                logging_level=logging.CRITICAL,
                runtime_env={"py_modules": [*_modules_of_job(), _copy_code(Path(scratch))]},
            )
        except AuthenticationError as error:
            raise RunError(
                f"the Ray cluster at {address} needs its token. Put it in RAY_AUTH_TOKEN or "
                "~/.ray/auth_token, or set RAY_AUTH_MODE=disabled if the cluster has none."
            ) from error
        except (ConnectionError, RuntimeError, ValueError) as error:
            cause = str(error.__cause__ or error).strip()
            if isinstance(error, ConnectionError) and "Version mismatch" not in cause:
                raise _no_answer(address) from error
            raise RunError(f"cannot join the Ray cluster at {address}. {cause}") from error


def _copy_code(scratch: Path) -> str:
    """Ray takes one plain folder, which an editable install does not have."""
    for name in _PACKAGES:
        source = str(resources.files(f"taskpick.{name}"))
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(source, scratch / "taskpick" / name, ignore=ignore)
    return str(scratch / "taskpick")


def _modules_of_job() -> list[str]:
    job = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}"))
    return list((job.get("runtime_env") or {}).get("py_modules") or ())


def _no_answer(address: str) -> RunError:
    return RunError(
        f"no Ray cluster answers at {address}. Check the address, and that this machine is one of "
        "the cluster's nodes; or leave out --address and RAY_ADDRESS to run here."
    )
