"""Works out which rows a finished run learned from and was tested on.

The run's files may have grown, moved or been a DataFrame, so rows are known by the hashes that the
run stored. The files, where they can still be read, add the texts behind those hashes.
"""

import csv
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from taskpick.search.pipeline.run_data import splits_of, stored_data
from taskpick.search.store.folder import RunFolder
from taskpick.search.store.learned import Hashes, as_numbers, load_learned, row_hashes
from taskpick.search.store.opening import stored_spec
from taskpick.search.store.summary import Summary
from taskpick.search.store.tables import read_cell
from taskpick.spaces.audit.leaks import find_copies
from taskpick.spaces.errors import InputError
from taskpick.spaces.examples import Examples
from taskpick.spaces.reading.read import Reading, read_examples
from taskpick.spaces.sources import SourceHandle
from taskpick.trainers.export.manifest import Manifest
from taskpick.trainers.labels.table import label_type

_LEARNED_SPLITS = ("train", "validation")
"""Validation rows count, because they choose the members and fit their combiner."""


class Trail:
    """Holds a finished run, and reads each part of its data only when it is needed."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self.summary = Summary.load(folder)
        self.spec = stored_spec(folder)
        self.manifest = Manifest.read(folder.model)
        self.notes: list[str] = []
        """Says what could not be checked."""

    def learned_among(self, examples: Examples) -> list[int]:
        """Find the rows that are exact or near copies of any that the model learned from."""
        found = set(np.flatnonzero(np.isin(row_hashes(examples), self.learned)).tolist())
        for each in (*self.target_sets, *self._sources.values()):
            own = each.take(np.flatnonzero(np.isin(row_hashes(each), self.learned)))
            found.update(find_copies(examples, own).positions if own else ())
        if self.target is None and self.splits is not None:
            self.notes.append(
                f"The target of {self.folder.root} cannot be read again, so only exact copies of "
                "its rows were looked for."
            )
        return sorted(found)

    @cached_property
    def learned(self) -> Hashes:
        """The hashes of the target's and the sources' rows that the model learned from."""
        stored = load_learned(self.folder)
        if stored is not None:
            return stored
        splits = self.splits or {}
        parts = [splits[name] for name in _LEARNED_SPLITS if name in splits]
        parts += map(row_hashes, self._sources.values())
        return np.concatenate([as_numbers(()), *parts])

    @cached_property
    def splits(self) -> dict[str, Hashes] | None:
        """Each split's hashes in order, or `None` if they were not stored and the rows are gone."""
        try:
            splits = splits_of(self.folder)
        except InputError:
            return None
        return {name: as_numbers(rows) for name, rows in splits.rows.items()}

    @cached_property
    def target(self) -> Reading | None:
        """The target's main file as it is today."""
        try:
            reading = read_examples(self.spec.target)
        except InputError:
            return None
        usable = reading.examples.kind == self.manifest.kind and reading.examples.labels
        return reading if usable else None

    @cached_property
    def target_sets(self) -> list[Examples]:
        """The rows of each of the target's files that can still be read."""
        if self.target is None:
            return []
        target, sets = self.spec.target, [self.target.examples]
        for part in (target.validation, target.test):
            if part and not part.carved:
                with suppress(InputError):
                    sets.append(read_examples(part.within(target), self.target).examples)
        return sets

    def test_rows(self) -> Iterator[tuple[Any, Any]]:
        """Yield each test row's gold label, or `None` if it has none, and its predicted one."""
        parse = label_type(self.manifest.kind).parse
        path = self.folder.test_predictions
        try:
            with path.open(encoding="utf-8", newline="") as file:
                rows = [[*map(read_cell, row)] for row in csv.reader(file)][1:]
            if len(rows) != self.summary.test.n:
                raise ValueError("rows are missing")
            yield from ((parse(gold) if gold else None, parse(found)) for _, gold, found in rows)
        except (FileNotFoundError, ValueError, csv.Error) as error:
            raise InputError(f"{path} is missing or damaged. Restore it.") from error

    @cached_property
    def _sources(self) -> dict[str, Examples]:
        """The rows of each source that a member used, where it can still be read."""
        hashed, found = load_learned(self.folder) is not None, {}
        for name in self.manifest.credits:
            if not hashed:
                # No hashes say which of its rows were used, so it is sampled again as it was.
                with suppress(InputError):
                    found[name] = stored_data(self.folder, [name]).search.sources[name]
            if name not in found and name in self.spec.sources:
                with suppress(InputError):
                    found[name] = SourceHandle(name, self.spec.sources[name]).read().examples
            if name not in found:
                checked = "only exact copies of its rows were" if hashed else "its rows were not"
                self.notes.append(
                    f"The source {name} of {self.folder.root} cannot be read again, so {checked} "
                    "looked for."
                )
        return found
