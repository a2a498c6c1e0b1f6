"""The `target` and `sources` sections."""

from pathlib import Path
from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

from taskpick.spaces.examples import Kind
from taskpick.spaces.spec.section import Section

MetricName = Literal["pearson", "spearman", "macro_f1", "accuracy", "span_f1"]
Column = str | int


class DataReference(Section):
    """Where a data set is and how to read it."""

    path: Path | None = None
    """A file or folder, relative to the spec."""
    hub: str | None = None
    """A Hugging Face data set id."""
    use: str | None = None
    """A catalog name."""
    kind: Kind | None = None
    """What the labels are. Inferred where only one reading is reasonable."""
    text: Column | tuple[Column, ...] | None = None
    """The text column or columns, by name or by position from 0."""
    label: Column | tuple[Column, ...] | None = None
    """The label column, or several rater columns to average."""
    split: str | tuple[str, ...] | None = None
    """The split of a catalog or hub set, or several to pool."""
    max_rows: PositiveInt | None = None
    """Keep a seeded random sample of this many rows."""


class Source(DataReference):
    """A candidate auxiliary data set."""

    required: bool = False
    """Put this source in every sampled recipe."""
    weight: PositiveFloat = 1.0
    """Multiplies this source's share of the multi-task stage's batches."""


class Target(DataReference):
    """The data set to do well on."""

    validation: DataReference | None = None
    """Score trials on this set instead of on out-of-fold predictions."""
    test: DataReference | None = None
    """Scored once, at the end. Without it, `test_share` of the target is sealed off."""
    held_out: dict[str, DataReference] = Field(default_factory=dict)
    """Further sets by name, which are only reported."""
    test_share: float = Field(0.2, gt=0, lt=1)
    """The share of rows sealed off when there is no `test`."""
    folds: int = Field(3, ge=2)
    """Cross-validation folds."""
    metric: MetricName | None = None
    """By default `pearson`, `macro_f1` or `span_f1`, according to the kind."""
    slices: tuple[Column, ...] = ()
    """Columns by which the error analysis breaks down the score."""
