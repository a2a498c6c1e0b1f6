"""The `search` section: budget and strategy."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveFloat

from taskpick.spaces.spec.section import Section


class Search(Section):
    """How recipes are chosen, and how many."""

    trials: NonNegativeInt | None = None
    """Search and confirmation trials, pruned ones too; pins come on top. 24 if no budget is set."""
    minutes: PositiveFloat | None = None
    """A time budget for the whole run."""
    seed: NonNegativeInt = 0
    """Seeds the splits, row samples, proposals and trials."""
    strategy: Literal["model", "tpe", "gp", "random", "exhaustive", "iterative"] = "model"
    """What proposes recipes; `model` is `SubsetSampler`."""
    max_sources: NonNegativeInt | None = None
    """The largest subset to try."""
    together: tuple[tuple[str, ...], ...] = ()
    """Groups of sources that are used all or none."""
    confirm: float = Field(0.25, ge=0, le=0.25)
    """The share of the budget that reruns finalists and baselines on fresh seeds."""
    prune: bool = True
    """Stop hopeless trials after their first folds."""
