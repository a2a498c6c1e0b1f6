"""Reads files with one label a line."""

from pathlib import Path

from taskpick.spaces.errors import InputError
from taskpick.spaces.reading import names
from taskpick.spaces.reading.cells import means_no_number, number
from taskpick.spaces.reading.decoding import File
from taskpick.spaces.reading.folders import check_readable
from taskpick.spaces.reading.lines import read_lines
from taskpick.spaces.reading.table import Row, Table, Wanted


def label_rows(path: Path) -> tuple[Table, list[Row]]:
    """Read every line below a header, if there is one. An empty line is a row with no label."""
    check_readable(path)
    if path.is_dir():
        raise InputError(f"{path}: this is a folder. Name a file with one label a line.")
    table = read_lines(File(path), Wanted())
    rows = list(table.rows)
    if rows and _is_header(rows[0][1][0], [cells[0] for _, cells in rows[1:]]):
        del rows[0]
    return table, rows


def without_empty_end(rows: list[Row], keep: int = 0) -> list[Row]:
    end = len(rows)
    while end > keep and not rows[end - 1][1][0]:
        end -= 1
    return rows[:end]


def _is_header(first: str, rest: list[str]) -> bool:
    if means_no_number(first) or number(first) is not None or first in rest:
        return False
    return names.is_label(first) and first.casefold() != "entailment"
