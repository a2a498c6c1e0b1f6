"""Excel workbooks, xlsx and xls."""

import io
import re
import zipfile
import zlib

from taskpick.spaces.errors import InputError
from taskpick.spaces.reading import limits
from taskpick.spaces.reading.decoding import File, too_large
from taskpick.spaces.reading.table import Table, as_cell, choose_split

_ZIP = b"PK\x03\x04"
SIGNATURES = (_ZIP, b"\xd0\xcf\x11\xe0")
_ADDRESS = re.compile(rb"""r=["']([A-Z]{1,3})(\d{1,9})["']""")


def read_workbook(file: File, split: str | None) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    content = file.whole()
    try:
        if content.startswith(_ZIP):
            _check_sizes(file, content)
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = {
            sheet.name: book.get_sheet_by_name(sheet.name)
            for sheet in book.sheets_metadata
            if split is not None or sheet.visible == SheetVisibleEnum.Visible
        }
    except (CalamineError, zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise InputError(
            f"{file.path}: not a workbook that can be opened ({error}). Unpack it if it is an "
            "archive; otherwise save it again as xlsx, without a password."
        ) from error
    filled = [name for name, sheet in sheets.items() if sheet.height]
    tables = [name for name in filled if min(sheets[name].height, sheets[name].width) > 1]
    name = choose_split(str(file.path), "sheet", split, sheets if split else tables or filled)
    first_row, _ = sheets[name].start or (0, 0)
    rows = (
        (number, [*map(as_cell, cells)])
        for number, cells in enumerate(sheets[name].to_python(), first_row + 1)
    )
    return Table(str(file.path), f"workbook, sheet {name}", rows, unit="row")


def _check_sizes(file: File, content: bytes) -> None:
    """A sheet is loaded as a full grid, so one far cell could take all the memory there is."""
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
