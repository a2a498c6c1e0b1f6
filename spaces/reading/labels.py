"""Turns label cells into scores, classes or tags. `None` stands for no label."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from sys import intern
from typing import Any

from taskpick.spaces.errors import InputError
from taskpick.spaces.reading.cells import clean, means_no_number, number, switch
from taskpick.spaces.reading.columns import MULTI_LABEL
from taskpick.spaces.reading.profile import items
from taskpick.spaces.reading.table import shown
from taskpick.spaces.reading.tags import to_bio

Complaint = Callable[[int, str], InputError]
"""Makes the error for a row's position and a problem."""

_WHOLE = re.compile(r"([+-]?\d+)[.,]0*")
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_DECIMAL_MARK = re.compile(r"([.,])\d*\s*%?$")
_JOINED = re.compile(r"\s*[;|,#+/&]\s*")


def are_scores(cells: Sequence[str]) -> bool:
    """Whether labels are scores, as numbers other than just 0 and 1 are."""
    counts = Counter(cell for cell in cells if not means_no_number(cell))
    numbers = {cell: value for cell in counts if (value := number(cell)) is not None}
    mostly = sum(counts[cell] for cell in numbers) > counts.total() / 2
    return mostly and not set(numbers.values()) <= {0, 1}


def parse_scores(cells: Sequence[str], complain: Complaint) -> list[float | None]:
    """Read a column of numbers. Its other cells settle what 1,377 means."""
    values = {cell: number(cell) for cell in dict.fromkeys(cells)}
    doubtful = {cell: match[1] for cell in values if (match := _AMBIGUOUS.fullmatch(cell.strip()))}
    plain = {cell: abs(x) for cell, x in values.items() if x is not None and cell not in doubtful}
    for cell, value in values.items():
        if value is None and not means_no_number(cell):
            raise complain(
                cells.index(cell),
                f"the label {shown(cell)} is not a number. Correct it or leave it empty; "
                "if the labels are classes, give `kind: pair_class` or `kind: text_class`.",
            )
    if any("%" in cell for cell in plain):
        for cell in (cell for cell, value in plain.items() if value > 1 and "%" not in cell):
            problem = f"the label {shown(cell)} has no per cent sign, unlike others"
            raise complain(cells.index(cell), f"{problem}. Write them all alike.")
    decimal = {m[1] for c in plain if (m := _DECIMAL_MARK.search(c)) and c.count(m[1]) == 1}
    largest = max(plain.values(), default=0)
    for cell, mark in doubtful.items():
        if decimal and mark not in decimal and largest >= (10 if mark == "," else 100):
            values[cell] = float(cell.replace(mark, ""))
        elif mark == "," and largest >= 100 and decimal != {","}:
            raise complain(
                cells.index(cell),
                f"the comma in {shown(cell)} could mark decimals or thousands. "
                "Write it with a decimal point, or with no separator.",
            )
    return [values[cell] for cell in cells]


def single_labels(cells: list[Any], complain: Complaint) -> list[str]:
    """Take each row's label out of its list: the one item, or the place of a one-hot 1."""
    for position, cell in enumerate(cells):
        if isinstance(cell, str):
            if "__label__" not in cell or cell.count("__label__") == 1:
                continue
            cell = cell.split()
        if len(cell) > 1 and None not in (hot := [*map(switch, cell)]) and sum(map(bool, hot)) < 2:
            cell = [str(hot.index(True))] if any(hot) else []
        if len(cell) > 1:
            raise complain(position, f"there are several labels, {shown(cell)}. {MULTI_LABEL}.")
        cells[position] = "".join(cell)
    return cells


def from_one_hot(columns: Mapping[str, Sequence[str]], complain: Complaint) -> list[str]:
    """Name, for each row, the column in which it says yes."""
    found = []
    for position, cells in enumerate(zip(*columns.values(), strict=True)):
        if any(cell.strip() and switch(cell) is None for cell in cells):
            raise complain(position, "only scores can be averaged. Give `label` one column.")
        found.append([name for name, cell in zip(columns, cells, strict=True) if switch(cell)])
    return single_labels(found, complain)


def parse_tags(
    words: Sequence[Sequence[str]],
    cells: Sequence[Any],
    keep: Mapping[str, str] | None,
    complain: Complaint,
) -> list[tuple[str, ...] | None]:
    result: list[tuple[str, ...] | None] = [None] * len(words)
    for position, tags in enumerate(map(items, cells)):
        if not any(tags):
            continue
        if len(tags) != len(words[position]) or not all(tags):
            found = f"{sum(map(bool, tags))} tags for {len(words[position])} words"
            raise complain(position, f"there are {found}. Give each word one tag.")
        if any(tag.isdecimal() and tag != "0" for tag in tags):
            raise complain(position, "the tags are numbers. Give their names, such as B-drug.")
        result[position] = tuple(map(intern, to_bio(tags, keep)))
    return result


def joined_classes(classes: Sequence[str]) -> Iterator[str]:
    """Yield the classes that look like several in one cell, such as `dm;htn`."""
    parts = {name: {*map(class_key, filter(None, _JOINED.split(name)))} for name in classes}
    uses = Counter(part for own in parts.values() for part in own)
    for name, own in parts.items():
        if len(own) > 1 and (re.search("[;|]", name) or all(uses[part] > 1 for part in own)):
            yield name


def class_key(name: str) -> str:
    """Reduce a class to what its spellings have in common."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).removesuffix(".")


def parse_classes(cells: Sequence[str]) -> list[str | None]:
    spelled = {cell: _without_point(clean(cell).removeprefix("__label__")) for cell in set(cells)}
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
    """Map each spelling to its class's: the one in `known`, or else the commonest."""
    counts = Counter(labels)
    chosen = {class_key(name): name for name in known}
    for name, _ in counts.most_common():
        chosen.setdefault(class_key(name), name)
    return {name: chosen[class_key(name)] for name in counts}


def unhide(cells: list[Any]) -> list[Any]:
    """Empty the -1 cells, unless -1 is plainly one end of a scale."""
    values = {number(cell) for cell in set(cells)}
    if values - {None} in ({-1, 1}, {-1, 0, 1}) or any(
        value and value < 0 and value != -1 for value in values
    ):
        return cells
    return ["" if cell == "-1" else cell for cell in cells]
