"""A finished run as its folder holds it. Reading one needs neither the data nor torch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from taskpick.search.review.details import Details
from taskpick.search.runs.folder import RunFolder
from taskpick.search.runs.opening import stored_spec
from taskpick.search.runs.records import TrialRecord
from taskpick.search.runs.study import open_study
from taskpick.search.runs.summary import Summary
from taskpick.spaces.spec.model import Spec


@dataclass(frozen=True)
class FinishedRun:
    folder: RunFolder
    spec: Spec
    records: Sequence[TrialRecord]
    summary: Summary
    details: Details

    @classmethod
    def load(cls, folder: RunFolder) -> Self:
        """While a run is being extended, this is the run as it last finished."""
        with open_study(folder) as study:
            summary = Summary.load(folder)
            records = study.records[: sum(summary.trials.values())]
        return cls(folder, stored_spec(folder), records, summary, Details.load(folder))

    def without_text(self) -> Self:
        return replace(self, details=self.details.without_text())
