"""Whether a delimited file's quotes enclose cells (standard) or are part of them (literal)."""

import _csv
import csv
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from taskpick.spaces.errors import InputError
from taskpick.spaces.reading import limits
from taskpick.spaces.reading.cells import number
from taskpick.spaces.reading.decoding import File
from taskpick.spaces.reading.profile import profile_columns


def csv_reader(lines: Iterable[str], delimiter: str, strict: bool = True) -> "_csv.Reader":
    # The limit is the whole process's, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_CHARACTERS))
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def quotes_are_literal(file: File, delimiter: str, regular: Sequence[Sequence[str]]) -> bool:
    """Judged on the whole file. `regular` holds some rows of the usual width."""
    if not any(b'"' in chunk for chunk in file.chunks()):
        return False
    evidence = _Evidence(delimiter, regular)
    broken_line = evidence.gather(file)
    if broken_line is None:
        return evidence.favours_literal()
    if any('"' in line and evidence.needs_standard(line) for line in file.lines()):
        raise InputError(
            f"{file.path}, line {broken_line}: a quote opens a cell but does not close at its "
            'end. Close it, and write a quote inside a cell twice ("").'
        )
    return True


class _Evidence:
    def __init__(self, delimiter: str, regular: Sequence[Sequence[str]]) -> None:
        self._delimiter = delimiter
        self._width = len(regular[0]) if regular else 1
        columns = profile_columns((), regular, self._width)
        self._labels = [c for c in columns if c.numbers or c.repeats_few_words]
        # Rows of the wrong width under standard quotes, less those under literal ones.
        self._misfits = 0
        # A quoted cell runs over lines that are whole rows by themselves.
        self._swallowed = False
        # A quote stands where a standard writer would not leave one.
        self._bare = False
        self._doubled = False

    def gather(self, file: File) -> int | None:
        """Read with standard quotes, and return the line where that fails, if it does."""
        taken: list[str] = []

        def watched() -> Iterator[str]:
            for line in file.lines():
                taken.append(line)
                yield line

        reader = csv_reader(watched(), self._delimiter)
        try:
            for cells in reader:
                if '"' in taken[0]:
                    self._weigh(cells, [line.split(self._delimiter) for line in taken])
                taken.clear()
        except csv.Error:
            return reader.line_num - len(taken) + 1
        return None

    def favours_literal(self) -> bool:
        if self._swallowed or self._misfits:
            return self._swallowed or self._misfits > 0
        return self._bare and not self._doubled

    def needs_standard(self, line: str) -> bool:
        """Whether the line makes sense only with standard quotes."""
        parts = [part.strip() for part in line.split(self._delimiter)]
        if len(parts) >= self._width > 2 and all(part[:1] == part[-1:] == '"' for part in parts):
            return True
        if len(parts) > self._width and self._delimiter != "\t":
            with suppress(csv.Error):
                return len(next(csv_reader([line], self._delimiter))) == self._width
        return False

    def _weigh(self, cells: Sequence[str], lines: Sequence[Sequence[str]]) -> None:
        literal_misfit = len(lines) > 1 or len(lines[0]) != self._width
        self._misfits += (len(cells) != self._width) - literal_misfit
        if len(lines) > 1 and self._is_whole_row(lines[0]) and self._is_whole_row(lines[-1]):
            self._swallowed = True
        for part in map(str.strip, lines[0]):
            if len(part) > 1 and part[0] == part[-1] == '"':
                self._doubled |= '""' in part[1:-1]
            elif '"' in part:
                self._bare = True

    def _is_whole_row(self, parts: Sequence[str]) -> bool:
        if len(parts) < self._width or (self._delimiter != "\t" and not self._labels):
            return False
        cells = ((column, parts[column.position].strip()) for column in self._labels)
        return all(
            not cell or (number(cell) is not None if column.numbers else cell in column.values)
            for column, cell in cells
        )
