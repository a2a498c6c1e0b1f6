"""What the ensemble search found. It holds none of the user's text."""

from pydantic import BaseModel, ConfigDict

from taskpick.spaces.spec.ensemble import CombinerName, GroupName


class Entry(BaseModel):
    """One ensemble and its score."""

    model_config = ConfigDict(frozen=True)

    name: str | None = None
    """A pin's name."""
    members: list[str]
    trials: list[int]
    """The members' trial numbers, in the same order."""
    features: list[GroupName]
    combiner: CombinerName
    validation: float
    """A fitted combiner is scored by cross-validation."""
    transformers: int
    """How many a prediction runs through."""
    merged: bool = False
    """Whether each member's fold models become one, to fit `ensemble.max_transformers`."""


class EnsembleResult(BaseModel):
    model_config = ConfigDict(frozen=True)

    chosen: Entry
    best_single: Entry
    leaderboard: list[Entry]
    """Best first. `chosen` need not lead it, because a lead within noise does not count."""
