"""Locks a run folder, and refuses to mix two different searches in it."""

import re
import tempfile
import traceback
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import filelock
import yaml

from taskpick.search.console import without_secrets
from taskpick.search.store.folder import RunFolder
from taskpick.search.store.storage import create_study, public_address, server_lock
from taskpick.search.store.study import Study, open_study
from taskpick.spaces.errors import InputError, RunError
from taskpick.spaces.examples import Examples
from taskpick.spaces.files import write_atomically
from taskpick.spaces.prepare import Prepared
from taskpick.spaces.seeds import derive_seed
from taskpick.spaces.spec.load import dump_spec
from taskpick.spaces.spec.model import Spec

_FULL_DISK = re.compile("No space left on device|Disk quota exceeded|database or disk is full")


@contextmanager
def claim(folder: RunFolder, storage: str | None = None) -> Iterator[Study]:
    """The folder's study, created if need be, for this process alone."""
    if folder.root.is_file():
        raise InputError(f"{folder.root} is a file. Give a folder as --out.")
    strangers = [path.name for path in folder.outputs if path.exists()]
    if strangers and not folder.study.exists():
        raise InputError(
            f"{folder.root} is not a run folder, and a run would overwrite its "
            f"{', '.join(strangers)}. Give a new folder as --out."
        )
    folder.root.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder.lock).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(
            f"another run is using {folder.root}. Wait for it, or give another folder as --out."
        ) from None
    with lock, _explaining_a_full_disk(folder):
        create_study(folder, storage)
        with server_lock(folder), open_study(folder) as study:
            study.repair()
            folder.tidy({record.number for record in study.records if record.status == "complete"})
            yield study


@contextmanager
def _explaining_a_full_disk(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # SQLite, safetensors and Python each have an error of their own for it.
        if not _FULL_DISK.search("".join(traceback.format_exception(error, limit=0))):
            raise
        raise RunError(
            f"the disk is full: look at {folder.root} and {tempfile.gettempdir()}. Finished trials "
            "are kept. Free some space or lower ensemble.keep_gigabytes, and the same command "
            "goes on."
        ) from error


def register(spec: Spec, prepared: Prepared, study: Study, folder: RunFolder) -> None:
    """Store the resolved spec, unless it would make the trials so far incomparable."""
    identity = _identity(spec, prepared)
    if _has_results(study):
        _refuse_changes(study.notes["identity"], identity, folder)
    elif study.notes.get("identity") != identity or study.notes.get("gave_up"):
        # Nothing has been learnt yet, so a mended spec or machine may start afresh.
        study.reset()
        study.note("key", uuid.uuid4().hex)
        study.note("identity", identity)
    stored = dump_spec(spec)
    stored["tracking"]["uri"] = spec.tracking.uri and without_secrets(spec.tracking.uri)
    stored["tracking"]["storage"] = spec.tracking.storage and public_address(spec.tracking.storage)
    write_atomically(folder.spec, yaml.safe_dump(stored, sort_keys=False, allow_unicode=True))


def give_up_if_all_failed(study: Study) -> None:
    """Let the next start begin afresh. After a mere kill, failed trials stand like any others."""
    if not _has_results(study):
        study.note("gave_up", True)


def _has_results(study: Study) -> bool:
    return any(record.status in ("complete", "pruned") for record in study.records)


def stored_spec(folder: RunFolder) -> Spec:
    return Spec.model_validate(yaml.safe_load(folder.spec.read_text(encoding="utf-8")))


def _identity(spec: Spec, prepared: Prepared) -> dict[str, Any]:
    """What trials depend on. Data counts by its content, so files may move.

    Settings at their default are left out, so that a release which adds one changes nothing.
    """
    data = prepared.search
    settings = spec.model_dump(
        mode="json",
        exclude_defaults=True,
        include={"training", "ranges", "search"},
        exclude={"search": {"trials", "minutes"}},
    )
    return {
        **{f"{key}.{name}": v for key, section in settings.items() for name, v in section.items()},
        "encoders": [
            each.model_dump(mode="json", exclude_defaults=True, exclude={"cpus", "gpus"})
            for each in spec.encoders
        ],
        "sources": list(spec.sources),
        **{f"sources.{name}.weight": each.weight for name, each in spec.sources.items()},
        **{f"sources.{name}.required": each.required for name, each in spec.sources.items()},
        "target.metric": data.metric,
        "target.folds": len(data.folds),
        "the rows of each fold": derive_seed(repr(data.folds)),
        **{f"the rows of {name}": each.fingerprint for name, each in data_sets(prepared).items()},
    }


def data_sets(prepared: Prepared) -> dict[str, Examples]:
    """Every set that trials see or that is sealed, by its key in the spec."""
    data = prepared.search
    return {
        "target": data.train,
        **({"target.validation": data.validation} if data.validation else {}),
        "target.test": prepared.test,
        **{f"sources.{name}": examples for name, examples in data.sources.items()},
    }


def _refuse_changes(old: Mapping[str, Any], new: Mapping[str, Any], folder: RunFolder) -> None:
    changes = [
        key
        if key.startswith("the rows")
        else f"{key}: was {old.get(key, 'left out')}, is now {new.get(key, 'left out')}"
        for key in {**old, **new}
        if old.get(key) != new.get(key)
    ]
    if changes:
        raise InputError(
            f"the run in {folder.root} began with another spec or other data. What changed:"
            + "".join(f"\n  {change}" for change in changes)
            + "\nUndo that, or give a new folder as --out. The budget, pins, ensemble, resources "
            "and tracking may change."
        )
