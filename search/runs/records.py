"""A trial as the driver knows it: planned, then recorded."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from taskpick.spaces.recipe import Recipe
from taskpick.spaces.spec.model import Setting

Stage = Literal["pin", "search", "confirm"]
Status = Literal["running", "complete", "pruned", "failed"]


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
