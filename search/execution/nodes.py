"""Finds out what a node has: its libraries' versions, and the GPUs that its torch can use."""

import socket
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib import metadata

from taskpick.spaces.errors import RunError
from taskpick.trainers.hardware.gpu_memory import is_out_of_memory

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


@dataclass(frozen=True)
class Cards:
    smallest_bytes: int | None = None
    """The memory of the node's smallest card. 0 if torch can use none, `None` if it is unknown."""
    problem: str | None = None


def try_cards() -> Cards:
    """Run a kernel on each card. Ray also counts Apple's GPUs, and cards this torch cannot use."""
    try:
        import torch

        with warnings.catch_warnings(action="ignore"):
            torch.cuda.init()
            cards = range(torch.cuda.device_count())
            smallest = min(torch.cuda.get_device_properties(card).total_memory for card in cards)
            for card in cards:
                try:
                    torch.ones(1, device=f"cuda:{card}").add(1).item()
                except RuntimeError as error:
                    # A card that others have filled for now still works.
                    if not is_out_of_memory(error):
                        raise
    except Exception as error:
        return Cards(0, str(error).strip().partition("\n")[0].rstrip("."))
    return Cards(smallest)


def _version(name: str) -> str | None:
    try:
        # A CPU build on the driver and a CUDA build on the workers is no mismatch.
        return metadata.version(name).partition("+")[0]
    except metadata.PackageNotFoundError:
        return None
