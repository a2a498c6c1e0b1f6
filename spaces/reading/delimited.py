"""Delimited text: finding the delimiter, and splitting the rows."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import dropwhile

from taskpick.spaces.reading import names
from taskpick.spaces.reading.cells import number
from taskpick.spaces.reading.decoding import File
from taskpick.spaces.reading.header import usual_width
from taskpick.spaces.reading.quotes import csv_reader, quotes_are_literal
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
    literal = quotes_are_literal(file, delimiter, _regular(_loose_rows(head, delimiter)))
    rows = _literal_rows(file, delimiter) if literal else _standard_rows(file, delimiter)
    form = f"{DELIMITERS[delimiter]}-separated text, {file.encoding_title}"
    return Table(str(file.path), form + (", literal quotes" * literal), rows, delimiter=delimiter)


def _loose_rows(lines: Sequence[str], delimiter: str) -> list[list[str]]:
    """Good enough to count cells, whichever way the quotes are meant."""
    split = [line.rstrip("\n").split(delimiter) for line in lines if line.strip()]
    if delimiter == "\t" and len(set(map(len, split))) == 1:
        return split
    try:
        return list(csv_reader(lines, delimiter))
    except csv.Error:
        return [next(csv_reader([line], delimiter, strict=False), []) for line in lines]


def _regular(rows: Sequence[list[str]]) -> list[list[str]]:
    width = usual_width(rows)
    return [cells for cells in rows if len(cells) == width]


def _support(lines: Sequence[str], delimiter: str) -> tuple[float, int]:
    """The share of rows that the delimiter divides, and how few quotes it leaves stranded."""
    rows = _loose_rows(lines, delimiter)
    body = list(dropwhile(lambda cells: len(cells) < 2, rows))
    divided = [cells for cells in body if len(cells) > 1]
    if len(divided) <= 0.6 * len(body) or len(divided) < 0.3 * len(rows):
        return 0, 0
    share = len(divided) / len(rows)
    if delimiter in ",;" and _is_punctuation(lines, delimiter):
        regular = _regular(divided)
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


def _standard_rows(file: File, delimiter: str) -> Iterator[Row]:
    reader = csv_reader(file.lines(), delimiter)
    line = 1
    for cells in reader:
        yield line, cells
        line = reader.line_num + 1


def _literal_rows(file: File, delimiter: str) -> Iterator[Row]:
    for line, text in enumerate(file.lines(), 1):
        yield line, text.rstrip("\n").split(delimiter)
