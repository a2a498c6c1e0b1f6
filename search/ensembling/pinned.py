"""Ensembles that the spec fixes."""

from collections.abc import Sequence

from taskpick.search.ensembling.pool import Design
from taskpick.search.runs.records import TrialRecord
from taskpick.spaces.spec.ensemble import EnsemblePin


def pinned_design(pin: EnsemblePin, records: Sequence[TrialRecord]) -> Design | None:
    """`None` unless each of the pin's members is a complete trial."""
    numbers = {r.name: r.number for r in records if r.stage == "pin" and r.status == "complete"}
    if not all(name in numbers for name in pin.members):
        return None
    return Design(tuple(numbers[name] for name in pin.members), pin.features, pin.combiner)
