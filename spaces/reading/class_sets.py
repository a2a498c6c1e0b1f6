"""Reads the classes that apply to each row: from a column for each class, lists or `a;b` cells."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from taskpick.spaces.reading.cells import clean, means_no_number, switch
from taskpick.spaces.reading.labels import Complaint, class_key, parse_classes
from taskpick.spaces.reading.table import shown

ClassSet = tuple[str, ...] | None
"""`None` is a row with no label, and an empty set a row to which no class applies."""

_NO_CLASS = {"(none)", "none", "[]"}
_SEPARATORS = (";", "|", ",", "#")


def from_ticks(columns: Mapping[str, Sequence[Any]], complain: Complaint) -> list[ClassSet]:
    """Name, for each row, the columns in which it says yes.

    Where no cell says no, an empty one does. Elsewhere it leaves its row without a label.
    """
    ticks: dict[str, list[bool | None]] = {}
    for name, cells in columns.items():
        # REDCap can write a ticked box as its choice.
        found = {cell: cell == name or switch(cell) for cell in set(map(str, cells))}
        for cell in (c for c in found if found[c] is None and not means_no_number(c)):
            problem = f"{name!r} holds {shown(cell)}, which is neither yes nor no"
            raise complain([*map(str, cells)].index(cell), f"{problem}. Write 1 or 0.")
        ticks[name] = [found[str(cell)] for cell in cells]
    says_no = {name: False in column for name, column in ticks.items()}
    sets: list[ClassSet] = []
    for row in zip(*ticks.values(), strict=True):
        own = dict(zip(ticks, row, strict=True))
        unknown = any(tick is None and says_no[name] for name, tick in own.items())
        sets.append(None if unknown else tuple(name for name in own if own[name]))
    return sets


def from_cells(
    cells: Sequence[Any], separator: str | None, known: Collection[str]
) -> list[ClassSet]:
    """Read a column of lists, of fastText's labels, or of names around a separator."""
    lists = [cell for cell in cells if isinstance(cell, list) and cell]
    one_hot = {len(cell) for cell in lists} - {1} and all(
        len(cell) == len(lists[0]) and {*cell} <= {"0", "1", "0.0", "1.0", "true", "false"}
        for cell in lists
    )

    def parts(cell: Any) -> list[str]:
        if isinstance(cell, list):
            return [str(at) for at, x in enumerate(cell) if switch(x)] if one_hot else cell
        if cell.count("__label__") > 1:
            return str(cell).split()
        whole = separator is None or clean(cell) in known or means_no_number(cell)
        return [cell] if whole else str(cell).split(separator)

    rows = [*map(parts, cells)]
    distinct = list({part for row in rows for part in row})
    names = dict(zip(distinct, parse_classes(distinct, known), strict=True))
    sets: list[ClassSet] = []
    for cell, row in zip(cells, rows, strict=True):
        found = tuple(dict.fromkeys(name for part in row if (name := names[part])))
        sets.append(found if found or isinstance(cell, list) else None)
    return sets


def separator_in(cells: Sequence[Any], sure: bool) -> str | None:
    """Find what divides several classes in a cell. `sure` says that the cells are sets."""
    names = {cell for cell in cells if isinstance(cell, str) and not means_no_number(cell)}
    alone = {*map(class_key, names)}
    for mark in _SEPARATORS:
        split = [{*map(class_key, name.split(mark))} - {""} for name in names]
        uses = Counter(part for parts in split for part in parts)
        joined = {part for parts in split if len(parts) > 1 for part in parts}
        if joined and sure:
            return mark
        if not all(re.search(r"[^\d\s.,%+-]", part) for part in joined) and mark == ",":
            continue
        # A name such as "Diabetes, type 2" holds a comma too, but its parts do not stand alone.
        if any(uses[part] > 1 for part in joined) if mark in ";|" else len(joined & alone) > 1:
            return mark
    return None


def with_empty_sets(sets: list[ClassSet], cells: Sequence[Any], notes: list[str]) -> list[ClassSet]:
    """Settle which rows have no class, and which have not been labelled."""
    mixed = {class_key(name) for each in sets if each and len(each) > 1 for name in each}
    nothing = _NO_CLASS - mixed
    sets = [each and tuple(n for n in each if class_key(n) not in nothing) for each in sets]
    last = max((at for at, each in enumerate(sets) if each is not None), default=-1)
    blank = [at for at, cell in enumerate(cells) if cell == "" or not str(cell).strip()]
    # If the file has another way to say none, or the labels just stop, the work is unfinished.
    if () in sets or not blank or blank[0] > last:
        return sets
    notes.append(
        "An empty label is read as a row to which no class applies. If it means that a row is "
        "not labelled yet, write (none) in the rows that have no class."
    )
    for at in blank:
        sets[at] = ()
    return sets
