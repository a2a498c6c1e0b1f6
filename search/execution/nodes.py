"""Compares the versions of a worker's libraries with the driver's."""

import socket
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib import metadata

from taskpick.spaces.errors import RunError

_LIBRARIES = ("torch", "transformers", "tokenizers", "safetensors", "numpy", "scipy", "pydantic")


@dataclass(frozen=True)
class Installation:
    host: str
    versions: Mapping[str, str | None]


@cache
def installation() -> Installation:
    return Installation(socket.gethostname(), {name: _version(name) for name in _LIBRARIES})


def mismatch(worker: Installation) -> str | None:
    """Say how the worker differs from this process, if it does. A missing library is an error."""
    ours = installation().versions
    differences = ", ".join(
        f"{f'{name} {version}' if version else f'no {name}'} (the driver has {ours[name]})"
        for name, version in worker.versions.items()
        if version != ours[name]
    )
    if not differences:
        return None
    found = f"the worker on {worker.host} has {differences}."
    if None in worker.versions.values():
        raise RunError(f"{found} Install taskpick's dependencies on every node.")
    return f"{found} Scores may differ between nodes, and its weights may not load here."


def _version(name: str) -> str | None:
    try:
        # A CPU build on the driver and a CUDA build on the workers is no mismatch.
        return metadata.version(name).partition("+")[0]
    except metadata.PackageNotFoundError:
        return None
