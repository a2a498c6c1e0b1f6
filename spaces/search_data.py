"""`SearchData` holds what trials may see. The test split is not in here, which is what seals it."""

from collections.abc import Mapping
from dataclasses import dataclass

from taskpick.spaces.examples import Examples
from taskpick.spaces.kinds import MetricName


@dataclass(frozen=True)
class Fold:
    """One fine-tuning run: the rows it learns from, and the rows it predicts."""

    train_rows: tuple[int, ...]
    """Positions in `SearchData.train`."""
    scored_rows: tuple[int, ...]
    """Positions in `SearchData.scored`. Over all folds, each appears exactly once."""


@dataclass(frozen=True)
class SearchData:
    train: Examples
    validation: Examples | None
    folds: tuple[Fold, ...]
    """The cross-validation folds, or a single fold where there is a validation set."""
    sources: Mapping[str, Examples]
    """The sources read so far, cleared of leaks and cut to `max_rows`."""
    metric: MetricName
    first_defaults: bool = False
    """True in a run begun in format 1, whose new trials must train as long as its old ones."""

    @property
    def scored(self) -> Examples:
        """The rows that a trial's predictions and score refer to."""
        return self.train if self.validation is None else self.validation
