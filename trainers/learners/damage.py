"""Finds damage in stored weights, which would otherwise load and predict without an error."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

from taskpick.spaces.errors import InputError

_ZEROS_IN_A_HOLE = 4096


def check_sums(files: Mapping[str, bytes]) -> dict[str, str]:
    """Return the SHA-256 of each weights file, by name."""
    weights = (name for name in files if name.endswith(".safetensors"))
    return {name: hashlib.sha256(files[name]).hexdigest() for name in weights}


def check_weights(folder: Path, sums: Mapping[str, str] | None) -> None:
    """Raise if a weights file differs from its sum or, where none were stored, has a hole."""
    if sums is None:
        for path in sorted(folder.rglob("model.safetensors")):
            for name, tensor in load_file(path).items():
                silenced = name.endswith("LayerNorm.weight") and not tensor.any()
                if silenced or (tensor.ndim == 2 and _has_hole(tensor)):
                    raise InputError(
                        f"{path} is damaged: a long stretch of {name} is filled with zeros. "
                        "Copy the model again."
                    )
    for name, expected in (sums or {}).items():
        with (folder / name).open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != expected:
                raise InputError(
                    f"{folder / name} is damaged: its SHA-256 is not the one in member.json. "
                    "Copy the model again."
                )


def _has_hole(matrix: NDArray[np.float32]) -> bool:
    """Look for a long run of zeros that starts or ends inside a row, or that fills the matrix.

    Sound models do have whole rows of zeros, for padding and for unused tokens. An interrupted
    copy knows nothing of rows.
    """
    zero = matrix.ravel() == 0
    edges = np.flatnonzero(np.diff(zero, prepend=False, append=False)).reshape(-1, 2)
    long = edges[edges[:, 1] - edges[:, 0] >= _ZEROS_IN_A_HOLE]
    return bool(len(long) and ((long % matrix.shape[1]).any() or zero.all()))
