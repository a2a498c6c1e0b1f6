"""Gathering the facts, warnings and errors of every data set in a spec."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from taskpick.spaces.audit import distributions
from taskpick.spaces.audit.report import SplitAudit, TargetAudit
from taskpick.spaces.catalog.entries import catalog
from taskpick.spaces.catalog.fetch import NotAvailable
from taskpick.spaces.errors import InputError
from taskpick.spaces.examples import Examples
from taskpick.spaces.reading.read import Reading
from taskpick.spaces.spec.data import DataReference, Target


class Findings:
    """Collects every data set's problem, so that one run of `check` shows them all."""

    def __init__(self) -> None:
        self.warnings: list[str] = []
        self._errors: list[str] = []
        self._missing: dict[str, str] = {}

    @contextmanager
    def about(self, key: str, reference: DataReference) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if isinstance(error, NotAvailable) and reference.use:
                self._missing[reference.use] = str(error)
            else:
                self._errors.append(f"{key}: {error}")

    def raise_any(self) -> None:
        if names := list(self._missing):
            self._errors.append(
                f"These catalog data sets are not on this machine and could not be downloaded: "
                f"{', '.join(names)} ({self._missing[names[0]]}).\nOn a machine with a network, "
                f"run `taskpick data fetch {' '.join(names)} --to FOLDER`, bring the folder here "
                "and set TASKPICK_DATA_DIR to it. Or list other `sources` in the spec "
                "(`sources: {}` for none)."
            )
        if self._errors:
            raise InputError("\n".join(self._errors))


def data_facts(reference: DataReference, reading: Reading) -> dict[str, Any]:
    entry = catalog()[reference.use] if reference.use else None
    return {
        "kind": reading.examples.kind,
        "rows": len(reading.examples),
        "dropped": reading.dropped,
        "text": reading.layout.text,
        "label": reading.layout.label,
        "licence": entry and entry.licence,
        "credit": entry and entry.credit,
    }


def remarks(name: str, reading: Reading) -> list[str]:
    dropped = [f"Rows dropped ({why}): {count:,}." for why, count in reading.dropped.items()]
    return [f"{name}: {remark}" for remark in (*dropped, *reading.notes)]


def split_audit(examples: Examples, train: Examples) -> SplitAudit:
    shares = None if examples.labels is None else distributions.label_shares(examples, train)
    return SplitAudit(rows=len(examples), labels=shares)


def split_warnings(
    splits: Mapping[str, Examples], audit: TargetAudit, target: Target
) -> Iterator[str]:
    for names, count in audit.repeated.items():
        yield f"{count:,} rows are in both {names}, which flatters the score."
    train = splits["train"]
    for name, examples in splits.items():
        if name == "train":
            continue
        if examples.labels is None:
            yield f"The {name} split has no labels, so it gets predictions and no score."
        elif warning := distributions.shift_warning(name, examples, train):
            yield warning
        if target.group is not None:
            ours, theirs = (set(each.columns[str(target.group)]) for each in (train, examples))
            if shared := (ours & theirs) - {""}:
                yield f"{len(shared):,} groups are in both train and {name}."
