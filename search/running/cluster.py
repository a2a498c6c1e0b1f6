"""The connection to Ray: a private one on this machine, or a cluster that is joined."""

import os
from contextlib import ExitStack

import ray

from taskpick.search.running.joining import joined_ray
from taskpick.search.running.placement import Node
from taskpick.search.running.private import private_ray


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
