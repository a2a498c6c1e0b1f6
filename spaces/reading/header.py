"""Finding the header, if there is one, beneath whatever stands above it."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import dropwhile

from taskpick.spaces.errors import InputError
from taskpick.spaces.reading import limits, names
from taskpick.spaces.reading.cells import clean, means_no_number, name_key, number
from taskpick.spaces.reading.table import Cells, Row, Table

_SEARCHED_ROWS = 20


def take_header(table: Table, expected: Collection[str]) -> None:
    """Set `table.names`, empty if there are none, and leave only data in `table.rows`."""
    if table.names is not None:
        return
    table.rows = dropwhile(lambda row: not _filled(row[1]), table.rows)
    widest = max((len(cells) for _, cells in table.sample()), default=0)
    if widest > limits.COLUMNS:
        raise InputError(f"{table.where}: more than {limits.COLUMNS:,} columns, the limit.")
    table.rows = _without_filler(table.rows) if widest > 1 else _without_empty_end(table.rows)
    sample = [cells for _, cells in table.sample()]
    position = _header_position(sample, {name_key(name) for name in expected})
    if position is None:
        table.names = ()
        return
    for _ in range(position + 1):
        row, header = next(table.rows)
    if position:
        table.notes.append(f"The header is on {table.unit} {row}; what is above is left out.")
    table.names = tuple(map(clean, header))
    # Files that were joined end to end repeat it.
    table.rows = (each for each in table.rows if each[1] != header)


def usual_width(sample: Sequence[Cells]) -> int:
    widths = Counter(map(len, sample))
    return max(widths, key=lambda width: (width > 1, widths[width], width), default=0)


def _filled(cells: Cells) -> int:
    return sum(bool(cell.strip() if isinstance(cell, str) else cell) for cell in cells)


def _without_filler(rows: Iterator[Row]) -> Iterator[Row]:
    for row in rows:
        cells = row[1]
        if len(cells) == 1 and str(cells[0]).startswith(("#", "```", "sep=")):
            continue
        if cells and (str(cells[0]).strip() or _filled(cells)):
            yield row


def _without_empty_end(rows: Iterator[Row]) -> Iterator[Row]:
    """In a single column an empty line is an empty value, unless nothing follows it."""
    empty = range(0)
    for row, cells in rows:
        if _filled(cells):
            yield from ((line, [""]) for line in empty)
            yield row, cells
            empty = range(0)
        else:
            empty = range(empty.start if empty else row, row + 1)


def _header_position(sample: Sequence[Cells], expected: set[str]) -> int | None:
    counts = Counter(map(_filled, sample))
    full = max(counts, key=lambda count: (counts[count], count), default=0)
    by_content = None
    for position, cells in enumerate(sample[:_SEARCHED_ROWS]):
        if not all(isinstance(cell, str) for cell in cells):
            return None
        known = {
            name_key(cell)
            for cell in cells
            if len(cell) < 80 and (name_key(cell) in expected or names.is_known(cell))
        }
        if len(known) >= 2 and (not _has_number(cells) or len(known & expected) >= 2):
            return position
        if _filled(cells) < full:
            continue
        if by_content is None and _stands_out(cells, sample[position + 1 :], known, expected):
            by_content = position
        elif full != 2 or by_content is not None:
            break
        else:
            # Two cells may be an export's "key, value" line, above a header with known names.
            by_content = -1
    return None if by_content == -1 else by_content


def _has_number(cells: Cells) -> bool:
    return any(number(cell) is not None for cell in cells)


def _stands_out(cells: Cells, below: Sequence[Cells], known: set[str], expected: set[str]) -> bool:
    """Whether a row differs from those below it as names differ from values."""
    if [cell.strip() for cell in cells if cell] == [str(i) for i in range(max(2, _filled(cells)))]:
        return True
    if _has_number(cells):
        return False
    columns = [
        (cell.strip(), values)
        for i, cell in enumerate(cells)
        if (values := [str(row[i]).strip() for row in below if i < len(row) and row[i]])
    ]
    if any(cell.casefold() in map(str.casefold, values) for cell, values in columns):
        return False
    if known & expected:
        return True
    if any(len(cell.split()) > 4 or cell.endswith((".", "!")) for cell in cells):
        return False
    return bool(known) or any(_heads_labels(*column) for column in columns) or _heads_prose(columns)


def _heads_labels(cell: str, values: Sequence[str]) -> bool:
    if sum(number(value) is not None for value in values) >= 0.8 * len(values):
        return not means_no_number(cell) and not any(map(str.isdigit, cell[:1]))
    counts = Counter(map(str.casefold, values))
    return bool(cell) and len(counts) > 1 and min(counts.values()) >= 3


def _heads_prose(columns: Sequence[tuple[str, Sequence[str]]]) -> bool:
    """Single words, or numbered names, above columns of whole sentences."""
    varied = [(cell, values) for cell, values in columns if len(set(values)) > len(values) / 2]
    numbered = len(varied) == len({cell for cell, _ in varied}) == 2 and (
        varied[0][0][:-1] == varied[1][0][:-1]
    )
    return (
        len(columns) > 1
        and bool(varied)
        and all(
            (numbered or " " not in cell)
            and sum(len(value.split()) > 2 for value in values) >= max(2, 0.9 * len(values))
            for cell, values in varied
        )
    )
