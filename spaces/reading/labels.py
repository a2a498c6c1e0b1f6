"""From label cells to scores, classes or tags. `None` stands for no label."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from taskpick.spaces.errors import InputError
from taskpick.spaces.reading.cells import clean, means_no_number, number
from taskpick.spaces.reading.table import shown

Complaint = Callable[[int, str], InputError]
"""Makes the error for a row's position and a problem."""

_WHOLE = re.compile(r"([+-]?\d+)[.,]0*")
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")


def are_scores(cells: Sequence[str]) -> bool:
    """0/1 and words are classes; other numbers are scores."""
    counts = Counter(cell for cell in cells if not means_no_number(cell))
    numbers = {cell: value for cell in counts if (value := number(cell)) is not None}
    mostly = sum(counts[cell] for cell in numbers) > counts.total() / 2
    return mostly and not set(numbers.values()) <= {0, 1}


def parse_scores(cells: Sequence[str], complain: Complaint) -> list[float | None]:
    values = {cell: number(cell) for cell in dict.fromkeys(cells)}
    large = any(value and value >= 100 and "," not in cell for cell, value in values.items())
    for cell, value in values.items():
        if value is None and not means_no_number(cell):
            raise complain(
                cells.index(cell),
                f"the label {shown(cell)} is not a number. Correct it or leave it empty; "
                "if the labels are classes, add `kind: pair_class`.",
            )
        if large and _THOUSANDS.fullmatch(cell.strip()):
            raise complain(
                cells.index(cell),
                f"the comma in {shown(cell)} could mark decimals or thousands. "
                "Write it with a decimal point, or with no separator.",
            )
    return [values[cell] for cell in cells]


def class_key(name: str) -> str:
    """What the spellings of one class have in common."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).removesuffix(".")


def parse_classes(cells: Sequence[str]) -> list[str | None]:
    spelled = {cell: _without_point(clean(cell)) for cell in set(cells)}
    names = set(spelled.values())
    missing = {name for name in names if means_no_number(name)}
    if any(number(name) is None for name in names - missing):
        # Among words, "None" or "NA" may well be a class, and so is "-" beside "+".
        missing &= {"", "#N/A", *(() if "+" in names else ("-",))}
    return [None if (name := spelled[cell]) in missing else name for cell in cells]


def _without_point(name: str) -> str:
    whole = _WHOLE.fullmatch(name)
    return whole[1] if whole else name


def one_spelling(labels: Iterable[str], known: Sequence[str] = ()) -> dict[str, str]:
    """For each spelling its class's: the one in `known`, or else the commonest."""
    counts = Counter(labels)
    chosen = {class_key(name): name for name in known}
    for name, _ in counts.most_common():
        chosen.setdefault(class_key(name), name)
    return {name: chosen[class_key(name)] for name in counts}


def unhide(cells: list[Any]) -> list[Any]:
    """Empty the -1 cells, unless -1 is plainly one end of a scale."""
    values = {number(cell) for cell in set(cells)}
    if values == {-1, 1} or any(value and value < 0 and value != -1 for value in values):
        return cells
    return ["" if cell == "-1" else cell for cell in cells]
