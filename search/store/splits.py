"""Reads the splits that a run folder holds. They are files, so a run's data can be read first."""

from pathlib import Path

from taskpick.search.store.folder import RunFolder, damaged
from taskpick.search.store.migrations import unrecorded_rules
from taskpick.spaces.audit.splits import TODAY, Rules, Splits


def stored_splits(folder: RunFolder) -> Splits | None:
    """Read the run's splits, or `None` if they were not stored."""
    return _read(folder.splits)


def earlier_splits(folder: RunFolder) -> Splits | None:
    """Read the splits of the run that this one was started `--from`, if it was."""
    return _read(folder.earlier_splits)


def stored_rules(folder: RunFolder) -> Rules:
    """Say by which rules the run's rows are split: those it began with, or today's."""
    if splits := stored_splits(folder):
        return splits.rules
    return unrecorded_rules(folder) or TODAY


def _read(path: Path) -> Splits | None:
    try:
        return Splits.model_validate_json(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except ValueError as error:
        raise damaged(path) from error
