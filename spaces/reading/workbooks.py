"""Reads Excel workbooks, xlsx and xls."""

import io
import re
import zipfile
import zlib
from typing import Any

from taskpick.spaces.errors import InputError
from taskpick.spaces.reading import limits
from taskpick.spaces.reading.cells import as_cell
from taskpick.spaces.reading.decoding import File, too_large
from taskpick.spaces.reading.table import Table, Wanted, choose_part

ZIP = b"PK\x03\x04"
_ADDRESS = re.compile(rb"""r=["']([A-Z]{1,3})(\d{1,9})["']""")


def read_workbook(file: File, wanted: Wanted) -> Table | None:
    if not file.start.startswith((ZIP, b"\xd0\xcf\x11\xe0")):
        return None
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    content, split = file.whole(), wanted.split
    try:
        if content.startswith(ZIP):
            _check_sizes(file, content)
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = {
            sheet.name: book.get_sheet_by_name(sheet.name)
            for sheet in book.sheets_metadata
            if sheet.name.casefold() == (split or "").casefold()
            or sheet.visible == SheetVisibleEnum.Visible
        }
    except (CalamineError, zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise InputError(
            f"{file.path}: not a workbook that can be opened ({error}). Unpack it if it is an "
            "archive; otherwise save it again as xlsx, without a password."
        ) from error
    filled = [name for name, sheet in sheets.items() if sheet.height]
    tables = [name for name in filled if min(sheets[name].height, sheets[name].width) > 1]
    named = (split or "").casefold() in map(str.casefold, sheets)
    name, split = choose_part(str(file.path), "sheet", split, sheets if named else tables or filled)
    first_row, _ = sheets[name].start or (0, 0)
    rows = (
        (number, [*map(as_cell, cells)])
        for number, cells in enumerate(_unmerged(sheets[name]), first_row + 1)
    )
    return Table(str(file.path), f"workbook, sheet {name}", rows, unit="row", split=split)


def _unmerged(sheet: Any) -> list[list[Any]]:
    """Return a sheet's rows, with a cell that is merged downwards repeated in each of them."""
    grid: list[list[Any]] = sheet.to_python()
    top, left = sheet.start or (0, 0)
    for (first, column), (last, right) in sheet.merged_cell_ranges or ():
        # A cell that is merged across too is a title or a remark.
        if column == right and 0 <= first - top < len(grid) and 0 <= column - left < len(grid[0]):
            for row in grid[first - top + 1 : last - top + 1]:
                row[column - left] = grid[first - top][column - left]
    return grid


def _check_sizes(file: File, content: bytes) -> None:
    """Refuse a vast sheet. It is loaded as a full grid, so one far cell could fill the memory."""
    limit = limits.unpacked_limit(len(content), limits.WHOLE_FILE_BYTES)
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(member.file_size for member in archive.infolist()) > limit:
            raise too_large(file.path, limit)
        for name in archive.namelist():
            if "worksheets/" not in name:
                continue
            letters, rows = set(), 0
            for match in _ADDRESS.finditer(archive.read(name)):
                letters.add(match[1])
                rows = max(rows, int(match[2]))
            if rows * max(map(_column_number, letters), default=0) > limits.SHEET_CELLS:
                raise InputError(
                    f"{file.path}: a sheet spans more than {limits.SHEET_CELLS:,} cells, which is "
                    "the limit. Delete the rows and columns beyond the data."
                )


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))
