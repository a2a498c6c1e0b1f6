"""The Optuna study in the run folder: the one source of truth about a run."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.study import StudyDirection
from optuna.trial import TrialState
from sqlalchemy import URL

from taskpick.search.runs.folder import RunFolder
from taskpick.search.runs.records import Plan, Status, TrialRecord
from taskpick.spaces.errors import InputError
from taskpick.spaces.files import replacing

FORMAT = 1
_NAME = "taskpick"
_STATES: dict[Status, TrialState] = {
    "running": TrialState.RUNNING,
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}


def sqlite_address(path: Path) -> str:
    return URL.create("sqlite", database=str(path)).render_as_string()


def refuse_newer_format(found: int, path: Path) -> None:
    if found > FORMAT:
        raise InputError(
            f"{path} has format {found}, and this taskpick reads up to {FORMAT}. Upgrade taskpick."
        )


class Study:
    """Trial records, each kept in its Optuna trial, and notes about the run as a whole."""

    def __init__(self, storage: optuna.storages.RDBStorage, path: Path) -> None:
        self._storage = storage
        self._id = _study_id(storage)
        self.notes: dict[str, Any] = storage.get_study_user_attrs(self._id)
        refuse_newer_format(self.notes.get("format", FORMAT), path)
        trials = storage.get_all_trials(self._id)
        self._open = {t.number for t in trials if t.state == TrialState.RUNNING}
        self.records = [TrialRecord.model_validate(t.user_attrs["record"]) for t in trials]

    def note(self, name: str, value: Any) -> None:
        self._storage.set_study_user_attr(self._id, name, value)
        self.notes[name] = value

    def start(
        self, plan: Plan, distributions: Mapping[str, BaseDistribution], now: float
    ) -> TrialRecord:
        """One transaction, so that a kill never leaves a trial with half its parameters."""
        record = TrialRecord(**dict(plan), number=len(self.records), started_at=now)
        trial = optuna.trial.create_trial(
            state=TrialState.RUNNING,
            params=plan.params,
            distributions={name: distributions[name] for name in plan.params},
            user_attrs={"record": record.model_dump(mode="json")},
        )
        self._storage.create_new_trial(self._id, trial)
        self.records.append(record)
        return record

    def finish(self, record: TrialRecord) -> None:
        trial_id = self._storage.get_trial_id_from_study_id_trial_number(self._id, record.number)
        self._storage.set_trial_user_attr(trial_id, "record", record.model_dump(mode="json"))
        values = None if record.score is None else [record.score]
        self._storage.set_trial_state_values(trial_id, _STATES[record.status], values)
        self.records[record.number] = record

    def reset(self) -> None:
        """Forget every trial and note."""
        self._storage.delete_study(self._id)
        self._id = _study_id(self._storage)
        self.records.clear()
        self.notes.clear()
        self.note("format", FORMAT)

    def repair(self) -> None:
        """Close the trials whose `finish` a kill cut in two."""
        for number in self._open:
            if self.records[number].status != "running":
                self.finish(self.records[number])
        self._open.clear()


@contextmanager
def open_study(folder: RunFolder, *, create: bool = False) -> Iterator[Study]:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    if not folder.study.exists():
        if not create:
            raise InputError(
                f"{folder.root} is not a run folder: it has no {folder.study.name}. "
                "Give the folder that was passed to `taskpick run` as --out."
            )
        _create(folder.study)
    storage = optuna.storages.RDBStorage(sqlite_address(folder.study), skip_table_creation=True)
    try:
        yield Study(storage, folder.study)
    finally:
        _close(storage)


def _create(path: Path) -> None:
    with replacing(path) as aside:
        storage = optuna.storages.RDBStorage(sqlite_address(aside))
        _study_id(storage)
        _close(storage)


def _study_id(storage: optuna.storages.RDBStorage) -> int:
    try:
        return storage.get_study_id_from_name(_NAME)
    except KeyError:
        return storage.create_new_study([StudyDirection.MAXIMIZE], _NAME)


def _close(storage: optuna.storages.RDBStorage) -> None:
    storage.remove_session()
    storage.engine.dispose()
