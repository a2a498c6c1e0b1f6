"""Writes CSV in which a spreadsheet cannot take users' text for a formula."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

PREDICTIONS_HEADER = ("row", "gold", "prediction")

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def csv_text(header: Sequence[str], rows: Iterable[Iterable[Any]]) -> str:
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(map(_inert, header))
    writer.writerows(map(_inert, row) for row in rows)
    return buffer.getvalue()


def _inert(cell: Any) -> Any:
    is_formula = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell


def read_cell(cell: str) -> str:
    """Undo the escape that `csv_text` gave a cell."""
    return cell[1:] if cell.startswith("'") and _inert(cell[1:]) == cell else cell
