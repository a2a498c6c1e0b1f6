"""Getting an encoder's files to nodes that share no disk with the driver and may be offline."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import filelock
import ray

from taskpick.spaces.files import cache_folder, replacing
from taskpick.trainers.encoders.files import POOLING_FILE, fingerprint

_CHUNK_BYTES = 2**26
_SETTINGS = ("*.json", "vocab.txt", "merges.txt", "*.model", POOLING_FILE)


@dataclass(frozen=True)
class _File:
    digest: str
    chunks: Sequence[Any]
    """References into Ray's object store, from which a node fetches each chunk once."""


@dataclass(frozen=True)
class Shipment:
    folder: Path
    """Where the driver has the encoder."""
    stamp: str
    files: Mapping[str, _File]

    @classmethod
    def of(cls, folder: Path, *, travels: bool) -> Self:
        paths = _needed(folder) if travels else []
        files = {path.relative_to(folder).as_posix(): _store(path) for path in paths}
        return cls(folder, fingerprint(folder), files)

    def unpack(self) -> Path:
        """The encoder's folder on this machine."""
        if not self.files or (self.folder.is_dir() and fingerprint(self.folder) == self.stamp):
            return self.folder
        digests = sorted((name, file.digest) for name, file in self.files.items())
        copy = cache_folder("encoders") / hashlib.sha256(repr(digests).encode()).hexdigest()[:32]
        copy.mkdir(mode=0o700, parents=True, exist_ok=True)
        with filelock.FileLock(copy.with_suffix(".lock")):
            for name, file in self.files.items():
                if not _is_intact(copy / name, file):
                    _fetch(file, copy / name)
        return copy


def _needed(folder: Path) -> list[Path]:
    """A training folder often holds optimiser states and other copies of the weights too."""
    weights = [*folder.glob("model*.safetensors")] or [*folder.glob("pytorch_model*.bin")]
    return [*weights, *(path for pattern in _SETTINGS for path in folder.glob(pattern))]


def _store(path: Path) -> _File:
    digest, chunks = hashlib.sha256(), []
    with path.open("rb") as source:
        for chunk in iter(partial(source.read, _CHUNK_BYTES), b""):
            digest.update(chunk)
            chunks.append(ray.put(chunk))
    return _File(digest.hexdigest(), chunks)


def _is_intact(path: Path, file: _File) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as source:
        return hashlib.file_digest(source, "sha256").hexdigest() == file.digest


def _fetch(file: _File, path: Path) -> None:
    with replacing(path) as aside, aside.open("wb") as copy:
        for chunk in file.chunks:
            copy.write(ray.get(chunk))
