"""Starting a private Ray on this machine, or joining a cluster."""

import logging
import os
from collections.abc import Mapping
from unittest import mock

import ray

from taskpick.search.quiet import NO_NOISE, NO_TELEMETRY
from taskpick.spaces.errors import RunError

Node = Mapping[str, float]
"""A machine's resources, by Ray's names for them."""


class Cluster:
    """Connects on first use. A connection that the caller made is used as it is, and left open."""

    def __init__(self, address: str | None) -> None:
        self._address = address or os.environ.get("RAY_ADDRESS") or "local"
        self._is_ours = False

    def nodes(self) -> list[Node]:
        if not ray.is_initialized():
            self._is_ours = True
            if self._address == "local":
                _start_private()
            else:
                _join(self._address)
        return [node["Resources"] for node in ray.nodes() if node["Alive"]]

    def close(self) -> None:
        if self._is_ours:
            self._is_ours = False
            ray.shutdown()


def _start_private() -> None:
    # Even when switched off, the dashboard's process asks the cloud metadata addresses where it
    # is, and Ray has no option against that. If Ray renames what is patched here, `patch`
    # raises, so the request cannot come back unnoticed.
    with (
        mock.patch("ray._private.node.Node.start_api_server"),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        # Read by Ray's own processes: it keeps every listener on loopback.
        mock.patch.dict(os.environ, {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"} | NO_TELEMETRY),
    ):
        ray.init(
            address="local",
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.CRITICAL,
        )


def _join(address: str) -> None:
    try:
        ray.init(
            address=address,
            log_to_driver=False,
            logging_level=logging.CRITICAL,
            runtime_env={"env_vars": NO_TELEMETRY | NO_NOISE},
        )
    except ConnectionError as error:
        raise RunError(
            f"no Ray cluster answers at {address}. Check the address, or leave out --address and "
            "RAY_ADDRESS to run on this machine."
        ) from error
