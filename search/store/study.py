"""Keeps every trial of a run in an Optuna study, which is the one source of truth about the run."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import TrialState
from pydantic import BaseModel, ConfigDict

from taskpick.search.store.folder import RunFolder
from taskpick.search.store.storage import clear_study, connect
from taskpick.spaces.errors import InputError
from taskpick.spaces.recipe import Recipe
from taskpick.spaces.spec.model import Setting

Stage = Literal["pin", "search", "confirm"]
Status = Literal["running", "complete", "pruned", "failed"]
FORMAT = 1
_STATES: dict[Status, TrialState] = {
    "running": TrialState.RUNNING,
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}


class Plan(BaseModel):
    """A trial that has been decided on."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")

    stage: Stage
    recipe: Recipe
    seed: int
    params: dict[str, Setting] = {}
    """The recipe as Optuna parameters; empty where it lies outside the space."""
    name: str | None = None
    """A pin's name, or a confirmation trial's role."""
    prune_below: tuple[float, ...] = ()


class TrialRecord(Plan):
    """A plan and what came of it. Predictions and weights are files in the run folder."""

    number: int
    status: Status = "running"
    score: float | None = None
    fold_scores: tuple[float, ...] = ()
    reason: str | None = None
    losses: dict[str, tuple[tuple[int, float], ...]] = {}
    seconds: float = 0.0
    step_seconds: float = 0.0
    scoring_seconds: float = 0.0
    device: str = ""
    started_at: float = 0.0
    """Unix time."""
    run_seconds: float = 0.0
    """How much of the run's own time had been spent when the trial ended."""

    @property
    def cause(self) -> str | None:
        """The start of `reason`: the kind of failure, without its details."""
        return self.reason and self.reason.partition(":")[0]


def refuse_newer_format(found: int, path: Path) -> None:
    if found > FORMAT:
        raise InputError(
            f"{path} has format {found}, and this taskpick reads up to {FORMAT}. Upgrade taskpick."
        )


class Study:
    """Trial records, each kept in its Optuna trial, and notes about the run as a whole."""

    def __init__(self, storage: optuna.storages.RDBStorage, name: str, path: Path) -> None:
        self._storage = storage
        self._id = storage.get_study_id_from_name(name)
        self.notes: dict[str, Any] = storage.get_study_user_attrs(self._id)
        refuse_newer_format(self.notes.get("format", FORMAT), path)
        trials = storage.get_all_trials(self._id, deepcopy=False)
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
        clear_study(self._storage, self._id)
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
def open_study(folder: RunFolder) -> Iterator[Study]:
    if not folder.study.exists():
        raise InputError(
            f"{folder.root} is not a run folder: it has no {folder.study.name}. "
            "Give the folder that was passed to `taskpick run` as --out."
        )
    with connect(folder) as (storage, name):
        yield Study(storage, name, folder.study)
