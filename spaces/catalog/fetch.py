"""Finding a catalog entry's files on this machine, and downloading those that are not."""

import hashlib
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from taskpick.spaces.catalog.entries import Entry, HubCopy, PinnedFile
from taskpick.spaces.errors import InputError
from taskpick.spaces.files import cache_folder, replacing

Progress = Callable[[PinnedFile, int], None]
"""Told a file and how many of its bytes have arrived."""

RETRY_WAITS = (0.5, 2.0)
_TIMEOUTS = (5, 30)


class NotAvailable(InputError):
    """A data set is not on this machine and could not be downloaded."""


class _BadReply(Exception):
    pass


def _is_set(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "true", "yes", "on")


def data_folders() -> list[Path]:
    """Where catalog files are looked for, in order. The last is the cache."""
    mirror = os.environ.get("TASKPICK_DATA_DIR")
    return [*([Path(mirror).expanduser()] if mirror else []), cache_folder("data")]


def find_file(file: PinnedFile) -> Path | None:
    """An intact copy. A damaged one in the cache is passed over; in the mirror it is an error."""
    *mirrors, cache = data_folders()
    for path in (folder / file.path for folder in mirrors):
        if _intact(path, file):
            return path
        if path.exists():
            raise InputError(
                f"{path} is not the catalog's file: its SHA-256 should be {file.sha256}. Replace "
                "it with `taskpick data fetch --to FOLDER`, or name it with `path` and not `use`."
            )
    return cache / file.path if _intact(cache / file.path, file) else None


def find_hub_copy(hub: HubCopy) -> Path | None:
    paths = (_hub_folder(folder, hub) for folder in data_folders())
    return next((path for path in paths if path.is_dir()), None)


def is_present(entry: Entry) -> bool:
    """Whether the default split seems to be on this machine. Hashes are checked when it is read."""
    if entry.hub and find_hub_copy(entry.hub):
        return True
    file = entry.files.get(entry.split_names[0])
    return file is not None and any((folder / file.path).is_file() for folder in data_folders())


def fetch_entry(entry: Entry, folder: Path, progress: Progress | None = None) -> list[Path]:
    """Put every split in `folder`, laid out as `TASKPICK_DATA_DIR` expects."""
    if entry.hub and not (entry.files and all(map(find_file, entry.files.values()))):
        return [fetch_hub_copy(entry.hub, folder)]
    return [fetch_file(file, folder, progress) for file in entry.files.values()]


def fetch_file(file: PinnedFile, folder: Path, progress: Progress | None = None) -> Path:
    path = folder / file.path
    if _intact(path, file):
        return path
    copies = (other / file.path for other in data_folders())
    local = next((copy for copy in copies if _intact(copy, file)), None)
    with replacing(path) as aside:
        aside.write_bytes(local.read_bytes() if local else _download(file, progress))
    return path


def fetch_hub_copy(hub: HubCopy, folder: Path) -> Path:
    path = _hub_folder(folder, hub)
    if not path.is_dir():
        import datasets

        local = find_hub_copy(hub)
        splits = (
            datasets.load_from_disk(str(local))
            if local
            else load_from_hub(hub.id, hub.config, hub.revision)
        )
        with replacing(path) as aside:
            splits.save_to_disk(str(aside))
    return path


def load_from_hub(name: str, config: str | None, revision: str | None = None) -> Any:
    """Every split of a hub data set, or of a local copy of its repository."""
    if _is_set("TASKPICK_OFFLINE") and not Path(name).is_dir():
        raise NotAvailable(f"{name}: downloads are switched off")
    import datasets

    try:
        return datasets.load_dataset(name, config, revision=revision)
    except Exception as error:  # datasets has no common base for its errors.
        reason = str(error).strip().partition("\n\n")[0]
        raise NotAvailable(f"{name} could not be loaded from the hub: {reason}") from error


def _hub_folder(folder: Path, hub: HubCopy) -> Path:
    return folder / "hub" / hub.id / hub.config


def _intact(path: Path, file: PinnedFile) -> bool:
    if not path.is_file() or path.stat().st_size != file.size:
        return False
    return hashlib.sha256(path.read_bytes()).hexdigest() == file.sha256


def _download(file: PinnedFile, progress: Progress | None) -> bytes:
    if _is_set("TASKPICK_OFFLINE") or _is_set("HF_HUB_OFFLINE"):
        raise NotAvailable(f"{file.path}: downloads are switched off")
    import requests

    waits = iter(RETRY_WAITS)
    while True:
        try:
            return _receive(file, progress)
        except (requests.RequestException, _BadReply) as error:
            wait = next(waits, None)
            if wait is None:
                reason = error if isinstance(error, _BadReply) else type(error).__name__
                raise NotAvailable(f"{file.url}: {reason}") from error
            time.sleep(wait)


def _receive(file: PinnedFile, progress: Progress | None) -> bytes:
    import requests

    content = bytearray()
    with requests.get(file.url, stream=True, timeout=_TIMEOUTS) as reply:
        if reply.status_code != 200:
            raise _BadReply(f"the server answered {reply.status_code}")
        for chunk in reply.iter_content(1 << 16):
            content += chunk
            if len(content) > file.size:
                raise _BadReply(f"the reply is longer than the {file.size:,} bytes expected")
            if progress:
                progress(file, len(content))
    if len(content) < file.size:
        raise _BadReply(f"the reply ended after {len(content):,} of {file.size:,} bytes")
    if hashlib.sha256(content).hexdigest() != file.sha256:
        raise _BadReply("the reply's SHA-256 is not the catalog's")
    return bytes(content)
