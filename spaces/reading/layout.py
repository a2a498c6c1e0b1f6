"""Which columns hold the texts and the label: as asked, by their names, or by their content."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from taskpick.spaces.errors import InputError, suggest_name
from taskpick.spaces.kinds import KINDS, Kind
from taskpick.spaces.reading import names
from taskpick.spaces.reading.cells import name_key
from taskpick.spaces.reading.header import usual_width
from taskpick.spaces.reading.profile import Profile, profile_columns
from taskpick.spaces.reading.table import Table
from taskpick.spaces.spec.data import Column


@dataclass(frozen=True)
class Layout:
    """Columns by name, or by position where there is no header."""

    text: tuple[Column, ...]
    label: tuple[Column, ...] = ()
    width: int = 0


class Columns:
    """The columns of a table whose header has been taken."""

    def __init__(self, table: Table, extra: Sequence[Column] = ()) -> None:
        self.where = table.where
        self.header = table.names or ()
        sample = [cells for _, cells in table.sample()]
        if not sample:
            raise InputError(f"{table.where}: there are no rows. Check that the export finished.")
        self.width = len(self.header) or usual_width(sample)
        self.all = profile_columns(self.header, sample, self.width)
        self.extra = {str(name): found for name in extra if (found := self.find(name))}

    def find(self, column: Column) -> Profile | None:
        if isinstance(column, str):
            exact = [c for c in self.all if c.name == column]
            found = exact or [c for c in self.all if c.name and c.key == name_key(column)]
            if len(found) > 1:
                raise self._several(f"columns called {column!r}", found, "Name one by position.")
            if found or not column.isdecimal():
                return next(iter(found), None)
        return self.all[int(column)] if 0 <= int(column) < self.width else None

    def require(self, column: Column) -> Profile:
        found = self.find(column)
        if found is not None:
            return found
        if isinstance(column, str) and self.header:
            hint = suggest_name(column, self.header)
        else:
            hint = f"Give a position from 0 to {self.width - 1}."
            hint = hint if self.header else f"No header was found. {hint}"
        raise InputError(f"{self.where}: there is no column {column!r}. {hint}")

    def inherited(self, wanted: Sequence[Column], width: int) -> list[Profile]:
        """Another file's columns, if this one has their names, or no names and the same width."""
        if not all(isinstance(column, str) for column in wanted) and (
            self.header or width != self.width
        ):
            return []
        found = [profile for column in wanted if (profile := self.find(column))]
        return found if len(found) == len(wanted) else []

    def infer_texts(self, kind: Kind | None, taken: Sequence[Profile]) -> list[Profile]:
        count = KINDS[kind].text_columns if kind else None
        free = [column for column in self.all if column not in taken]
        found = self._named_texts(free, count) or _texts_by_content(self._unclaimed(free), count)
        if len(found) in ((count,) if count else (1, 2)):
            return found
        need = {1: "one text column", 2: "two text columns", None: "one or two text columns"}[count]
        example = found[: count or 2] if len(found) > (count or 2) else self.all[: count or 2]
        raise InputError(
            f"{self.where}: expected {need} but found {len(found)} among {_listed(self.all)}. "
            f"Check the file, or add a line such as `text: [{_listed(example)}]` "
            "(--text, once a column, on the command line)."
        )

    def _named_texts(self, free: Sequence[Profile], count: int | None) -> list[Profile]:
        keys = {column.key for column in free}
        pairs = [pair for pair in names.TEXT_PAIRS if keys.issuperset(pair)]
        if count != 1 and pairs:
            return [self.require(key) for key in dict.fromkeys(k for pair in pairs for k in pair)]
        single = [column for column in free if column.key in names.TEXTS]
        if worded := [column for column in single if column.holds_lists]:
            return worded
        if count == 2 or (count is None and sum(column.prose for column in free) == 2):
            return _numbered_pair(free)
        return single or (_numbered_pair(free) if count is None else [])

    def raters(self, texts: Sequence[Profile]) -> list[Profile]:
        found = [
            column
            for column in self.all
            if column not in texts and column.numbers and names.is_rater(column.name or "")
        ]
        return found if len(found) > 1 else []

    def infer_label(
        self, kind: Kind | None, taken: Sequence[Profile], by_name_only: bool
    ) -> list[Profile]:
        """One column, several raters' columns, or none."""
        raters = self.raters(taken)
        tagging = any(column.holds_lists for column in taken) or kind == "tagging"
        free = [
            column
            for column in self.all
            if column not in (*taken, *raters)
            and (column.holds_lists == tagging or not column.cells)
        ]
        found = [column for column in free if names.is_label(column.name or "")]
        if not found and (raters or by_name_only):
            return raters
        found = found or _labels_by_content(self._unclaimed(free))
        found = [column for column in found if column.cells] or found
        found = [column for column in found if _fits(column, kind)] or found
        if len(found) > 1:
            lines = " or ".join(f"`label: {column.title}`" for column in found)
            fix = f"Choose by adding {lines} (--label on the command line)."
            raise self._several("columns that could be the label", found, fix)
        return found

    def _unclaimed(self, columns: Sequence[Profile]) -> list[Profile]:
        """A column to group or slice by is a text or a label only if its name says so."""
        return [column for column in columns if column not in self.extra.values()]

    def _several(self, what: str, found: Sequence[Profile], fix: str) -> InputError:
        return InputError(f"{self.where}: there are several {what}: {_listed(found)}. {fix}")


def _listed(columns: Sequence[Profile]) -> str:
    return ", ".join(str(column.title) for column in columns[:30])


def _numbered_pair(free: Sequence[Profile]) -> list[Profile]:
    """Columns of text whose names differ only in ending with 1 and 2, or a and b."""
    stems = defaultdict(list)
    for column in free:
        if column.prose and re.search("[12ab]$", column.key):
            stems[column.key[:-1]].append(column)
    pairs = [sorted(pair, key=lambda c: c.key) for pair in stems.values() if len(pair) == 2]
    return [column for pair in pairs for column in pair]


def _texts_by_content(free: Sequence[Profile], count: int | None) -> list[Profile]:
    unlabelled = [column for column in free if not names.is_label(column.name or "")]
    worded = [c for c in unlabelled if c.values and not c.numbers and not c.identifies]
    prose = [column for column in worded if column.prose]
    varied = [column for column in worded if not column.repeats_few_words]
    if len(prose) >= (count or 2):
        return prose
    if count is None:
        if any(column.graded for column in free) and len(worded) == 2:
            return worded
        if any(column.numbers and not column.identifies for column in free):
            return varied
        # With nothing else to be the label, a last column of single words is it.
        return varied if len(worded) > len(varied) or len(varied) < 2 else prose or varied[:-1]
    enough = (found for found in (varied, worded, unlabelled) if len(found) == count)
    return next(enough, varied)


def _labels_by_content(free: Sequence[Profile]) -> list[Profile]:
    found = [
        column
        for column in free
        if column.cells
        and not column.identifies
        and (column.numbers or column.holds_lists or (not column.prose and column.distinct <= 100))
    ]
    if not found:
        # The labels may begin below the rows that were looked at.
        empty = [column for column in free if not column.cells and column.name is None]
        return empty if len(empty) == 1 else []
    scores = [column for column in found if column.graded or column.binary]
    if len(scores) == 1 and all(column.in_blocks for column in found if column not in scores):
        return scores
    return found


def _fits(column: Profile, kind: Kind | None) -> bool:
    if kind is None:
        return True
    return bool(column.numbers) if KINDS[kind].label == "score" else not column.graded
