"""What reading and auditing found. It holds counts and names, never a row's text."""

from pydantic import BaseModel

from taskpick.spaces.kinds import Kind


class Agreement(BaseModel, frozen=True):
    raters: int
    alpha: float
    """Krippendorff's alpha for interval data."""
    pearson: float | None
    """Each rater against the mean of the others, averaged."""


class DataAudit(BaseModel, frozen=True):
    kind: Kind
    rows: int
    """All usable rows that were read, before any were cut, removed or split off."""
    dropped: dict[str, int] = {}
    text: tuple[str | int, ...] = ()
    label: tuple[str | int, ...] = ()
    licence: str | None = None
    credit: str | None = None


class SplitAudit(BaseModel, frozen=True):
    rows: int
    labels: dict[str, float] | None
    """The share of each class or range of scores; `None` if the split has no labels."""


class TargetAudit(DataAudit, frozen=True):
    splits: dict[str, SplitAudit]
    """`train`, `validation` if there is one, `test`, and the held-out sets."""
    repeated: dict[str, int] = {}
    """Distinct rows that two splits share, under keys such as `train and test`."""
    bridging: int = 0
    """Rows dropped so that groups could be kept apart."""
    agreement: Agreement | None = None


class SourceAudit(DataAudit, frozen=True):
    leaked: int
    """Rows that are also in a target split."""
    leaked_by_split: dict[str, int] = {}
    shared_sentences: int
    """Distinct target sentences in the rows that are not leaks."""
    used: int
    """Rows left for training."""


class Audit(BaseModel, frozen=True):
    target: TargetAudit
    sources: dict[str, SourceAudit]
    warnings: list[str]
