"""What every format is turned into: numbered rows of cells, read once."""

import math
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

from taskpick.spaces.errors import InputError, suggest_name
from taskpick.spaces.reading import limits

Cells = Sequence[Any]
"""Each cell is a string, or a list of strings for a row's words or tags."""
Row = tuple[int, Cells]
"""The number by which a user finds the row, and its cells."""

SAMPLE_ROWS = 1000
"""How many rows inform the choice of header and columns."""


@dataclass
class Table:
    where: str
    form: str
    """The format in words, to show the user."""
    rows: Iterator[Row]
    names: tuple[str, ...] | None = None
    """Column names. A reader leaves `None` if the rows may hold a header."""
    unit: str = "line"
    delimiter: str | None = None
    hides_labels: bool = False
    """Whether -1 stands for no label, as in Hugging Face data sets."""
    notes: list[str] = field(default_factory=list)
    empty_rows: deque[int] = field(default_factory=deque)
    """The numbers of the rows of empty cells that `rows` has passed over so far."""
    _passed: Counter[str] = field(default_factory=Counter)
    _first_passed: dict[str, str] = field(default_factory=dict)

    def pass_over(self, what: str, number: int, cells: Cells) -> None:
        """Record that a row was taken for `what`, such as "a comment", and not for data."""
        self._passed[what] += 1
        if what not in self._first_passed:
            content = ", ".join(filter(None, map(str, cells))).strip()
            quoted = f" ({shown(content)})" if content else ""
            self._first_passed[what] = f"{self.unit} {number}{quoted}"

    def passed_over(self) -> list[str]:
        """Name, in a sentence for each reason, the rows that were not taken for data."""
        return [
            f"Taken for {what}: {self._first_passed[what]}"
            + (f", and {count - 1:,} more." if count > 1 else ".")
            for what, count in self._passed.items()
        ]

    def sample(self) -> list[Row]:
        """The first rows, which stay in `rows`."""
        head = list(islice(self.rows, SAMPLE_ROWS))
        self.rows = chain(head, self.rows)
        return head

    def error(self, number: int, problem: str) -> InputError:
        return InputError(f"{self.where}, {self.unit} {number}: {problem}")


def as_cell(value: Any) -> Any:
    """A typed value as the text that a delimited file would hold."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return "" if math.isnan(value) else repr(float(value)).removesuffix(".0")
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, list | tuple):
        return [item if isinstance(item, str) else str(as_cell(item)) for item in value]
    return str(value)


def records_table(
    where: str, form: str, records: Iterator[tuple[int, Mapping[str, Any]]], unit: str
) -> Table:
    """A table from mappings, whose keys may differ in order, presence and letter case."""
    head = list(islice(records, SAMPLE_ROWS))
    names: dict[str, str] = {}
    for _, record in head:
        for key in record:
            names.setdefault(key.strip().casefold(), key)
    if len(names) > limits.COLUMNS:
        raise InputError(f"{where}: more than {limits.COLUMNS:,} fields, which is the limit.")

    def rows() -> Iterator[Row]:
        for number, record in chain(head, records):
            folded = {key.strip().casefold(): value for key, value in record.items()}
            yield number, [as_cell(folded.get(key)) for key in names]

    return Table(where, form, rows(), tuple(names.values()), unit)


def choose_split(where: str, noun: str, split: str | None, present: Iterable[str]) -> str:
    """The sheet or split asked for; otherwise the only one, or the one called train."""
    names = list(present)
    if split is None and len(names) == 1:
        return names[0]
    wanted = (split or "train").casefold()
    for name in names:
        if name.casefold() == wanted:
            return name
    if split is not None:
        raise InputError(f"{where}: there is no {noun} {split!r}. {suggest_name(split, names)}")
    if not names:
        raise InputError(f"{where}: there are no rows. Check that the export finished.")
    raise InputError(
        f"{where}: there are several {noun}s ({', '.join(names)}). "
        f"Choose one by adding `split: {names[0]}` (--split on the command line)."
    )


def shown(value: Any) -> str:
    """A cell for an error message."""
    text = str(value)
    return repr(text if len(text) <= 60 else f"{text[:57]}...")
