"""Writes CSV in which a spreadsheet cannot take users' text for a formula."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

PREDICTIONS_HEADER = ("row", "gold", "prediction")

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def csv_text(header: Sequence[str], rows: Iterable[Iterable[Any]]) -> str:
    return "".join(map(_line, chain([header], rows)))


def _line(cells: Iterable[Any]) -> str:
    # The writer quotes a lone carriage return only if its own line ending has one.
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\r\n").writerow(map(_inert, cells))
    return buffer.getvalue().removesuffix("\r\n") + "\n"


def _inert(cell: Any) -> Any:
    is_formula = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell


def read_cell(cell: str) -> str:
    """Undo the escape that `csv_text` gave a cell."""
    return cell[1:] if cell.startswith("'") and _inert(cell[1:]) == cell else cell
