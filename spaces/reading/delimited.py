"""Delimited text: which delimiter, and whether quotes enclose cells or are part of them."""

import _csv
import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import dropwhile

from taskpick.spaces.errors import InputError
from taskpick.spaces.reading import limits, names
from taskpick.spaces.reading.cells import number
from taskpick.spaces.reading.decoding import File
from taskpick.spaces.reading.table import Row, Table

DELIMITERS = {",": "comma", ";": "semicolon", "|": "pipe", "\t": "tab"}
"""In rising order of how rarely they occur in text, which settles ties."""

_EXCEL_HINT = re.compile(r'"?sep=([,;|\t])"?\s*', re.I)


def find_delimiter(head: Sequence[str]) -> str | None:
    if head and (hint := _EXCEL_HINT.fullmatch(head[0])):
        return hint[1]
    lines = [line for line in head if line.strip() and not line.startswith("###")]
    support = {mark: _support(lines, mark) for mark in DELIMITERS}
    best = max(reversed(DELIMITERS), key=support.__getitem__)
    return best if support[best][0] else None


def read_delimited(file: File, delimiter: str, head: Sequence[str]) -> Table:
    literal = _quotes_are_literal(file, delimiter, _usual_width(_loose_rows(head, delimiter)))
    rows = _literal_rows(file, delimiter) if literal else _standard_rows(file, delimiter)
    form = f"{DELIMITERS[delimiter]}-separated text, {file.encoding_title}"
    return Table(str(file.path), form + (", literal quotes" * literal), rows, delimiter=delimiter)


def _reader(lines: Iterable[str], delimiter: str, strict: bool = True) -> "_csv.Reader":
    # The limit is the whole process's, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_CHARACTERS))
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _loose_rows(lines: Sequence[str], delimiter: str) -> list[list[str]]:
    """Good enough to count cells, whichever way the quotes are meant."""
    try:
        return list(_reader(lines, delimiter))
    except csv.Error:
        return [next(_reader([line], delimiter, strict=False), []) for line in lines]


def _usual_width(rows: Iterable[Sequence[str]]) -> int:
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    return max(widths, key=lambda width: (widths[width], width), default=1)


def _support(lines: Sequence[str], delimiter: str) -> tuple[float, int]:
    """The share of rows that the delimiter divides, and how few quotes it leaves stranded."""
    rows = _loose_rows(lines, delimiter)
    body = list(dropwhile(lambda cells: len(cells) < 2, rows))
    divided = [cells for cells in body if len(cells) > 1]
    if len(divided) <= 0.6 * len(body) or len(divided) < 0.3 * len(rows):
        return 0, 0
    share = len(divided) / len(rows)
    if delimiter in ",;" and _is_punctuation(lines, delimiter):
        width = _usual_width(divided)
        regular = [cells for cells in divided if len(cells) == width]
        named = any(map(names.is_known, divided[0]))
        labelled = any(
            all(number(cell) is not None for cell in column[1:])
            or len(set(column)) <= len(column) / 3
            for column in zip(*regular, strict=True)
        )
        if not named and (len(regular) < max(2, 0.8 * len(body)) or not labelled):
            return 0, 0
        share *= 0.9
    return share, -sum(cell.count('"') % 2 for cells in divided for cell in cells)


def _is_punctuation(lines: Sequence[str], delimiter: str) -> bool:
    """Whether a space follows the mark, as in prose, in most of the lines that hold it."""
    tight = re.compile(f"{delimiter}(?! )")
    holding = [line for line in lines if delimiter in line]
    return sum(tight.search(line) is not None for line in holding) < len(holding) / 2


@dataclass
class _Evidence:
    """What one pass over the file shows about each way of reading its quotes."""

    standard_misfits: int = 0
    literal_misfits: int = 0
    swallowed: bool = False
    """A quoted cell runs over lines that are whole rows by themselves."""
    bare: bool = False
    """A quote stands where a standard writer would not leave one."""
    doubled: bool = False
    broken_line: int | None = None


def _quotes_are_literal(file: File, delimiter: str, width: int) -> bool:
    if not any(b'"' in chunk for chunk in file.chunks()):
        return False
    found = _weigh_quotes(file, delimiter, width)
    if found.broken_line is not None:
        if _relies_on_quotes(file, delimiter, width):
            raise InputError(
                f"{file.path}, line {found.broken_line}: a quote opens a cell but does not close "
                'at its end. Close it, and write a quote inside a cell twice ("").'
            )
        return True
    if found.swallowed:
        return True
    if found.standard_misfits != found.literal_misfits:
        return found.literal_misfits < found.standard_misfits
    return found.bare and not found.doubled


def _weigh_quotes(file: File, delimiter: str, width: int) -> _Evidence:
    found = _Evidence()
    taken: list[str] = []

    def watched() -> Iterator[str]:
        for line in file.lines():
            taken.append(line)
            yield line

    reader = _reader(watched(), delimiter)
    try:
        for cells in reader:
            if '"' in taken[0]:
                _weigh_row(found, cells, [line.split(delimiter) for line in taken], width)
            taken.clear()
    except csv.Error:
        found.broken_line = reader.line_num - len(taken) + 1
    return found


def _weigh_row(found: _Evidence, cells: list[str], lines: list[list[str]], width: int) -> None:
    found.standard_misfits += len(cells) != width
    found.literal_misfits += any(len(parts) != width for parts in lines)
    found.swallowed |= (
        len(lines) > 1
        and min(len(lines[0]), len(lines[-1])) >= max(width, len(cells))
        and len(lines[0]) == len(lines[-1])
    )
    for part in map(str.strip, lines[0]):
        if len(part) > 1 and part[0] == part[-1] == '"':
            found.doubled |= '""' in part[1:-1]
        elif '"' in part:
            found.bare = True


def _relies_on_quotes(file: File, delimiter: str, width: int) -> bool:
    """Whether some rows make sense only with standard quoting."""
    for line in file.lines():
        if '"' not in line:
            continue
        parts = [part.strip() for part in line.split(delimiter)]
        if len(parts) > 1 and all(part[:1] == part[-1:] == '"' for part in parts):
            return True
        if len(parts) > width:
            with suppress(csv.Error):
                if len(next(_reader([line], delimiter))) == width and delimiter != "\t":
                    return True
    return False


def _standard_rows(file: File, delimiter: str) -> Iterator[Row]:
    reader = _reader(file.lines(), delimiter)
    line = 1
    for cells in reader:
        yield line, cells
        line = reader.line_num + 1


def _literal_rows(file: File, delimiter: str) -> Iterator[Row]:
    for line, text in enumerate(file.lines(), 1):
        yield line, text.rstrip("\n").split(delimiter)
