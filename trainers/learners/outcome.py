"""Defines a trial's request and outcome. They are plain values, so the driver needs no torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from taskpick.spaces.examples import Predictions
from taskpick.spaces.recipe import Recipe
from taskpick.spaces.spec.training import Training

TOO_SLOW = "too slow"
"""Starts the reason of a pruned trial that could not fit its time."""


@dataclass(frozen=True)
class TrialRequest:
    recipe: Recipe
    seed: int
    prune_below: tuple[float, ...] = ()
    """Stop after fold i if the mean of the fold scores so far is below entry i."""
    keep_above: float = float("-inf")
    """Return the weights only if the score is above this."""
    seconds: float | None = None
    """The trial shrinks to end within this time, or gives up at once."""
    test_load: float = 0.0
    """`seconds` must also cover this many times the work of predicting the scored rows."""


@dataclass(frozen=True)
class TrialOutcome:
    status: Literal["complete", "pruned", "failed"]
    """A collapsed or NaN trial is `failed`, with a reason that starts `collapsed` or `diverged`."""
    score: float | None = None
    """Over all scored rows. Only a complete trial has one."""
    fold_scores: tuple[float, ...] = ()
    reason: str | None = None
    predictions: Predictions | None = None
    """For `SearchData.scored`. Only a complete trial has them."""
    member_files: Mapping[str, bytes | memoryview] | None = None
    """The trial's member as a self-contained folder: relative path -> content."""
    losses: Mapping[str, tuple[tuple[int, float], ...]] = field(default_factory=dict)
    """A few dozen (step, loss) points a curve, keyed `source/NAME` or `target/foldN`."""
    seconds: float = 0.0
    step_seconds: float = 0.0
    """The part of `seconds` spent in forward, backward and optimiser steps."""
    scoring_seconds: float = 0.0
    """And the part spent predicting the scored rows."""
    device: str = ""
    training: Training | None = None
    """The settings that were used, with the open ones filled in. `None` if nothing was trained."""
    warning: str | None = None
    """Tells the user that this worker trains without CUDA graphs, and why."""
