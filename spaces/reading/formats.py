"""Lists the formats. A file's content decides which it is, since extensions often lie."""

import re
from collections.abc import Callable

from taskpick.spaces.errors import InputError
from taskpick.spaces.reading import conll, delimited, frames, lines, records, standoff, workbooks
from taskpick.spaces.reading.decoding import File
from taskpick.spaces.reading.table import Table, Wanted

Format = Callable[[File, Wanted], Table | None]
"""Reads a file whose content it recognises, and returns `None` for any other."""

_UNREAD = {
    rb"%PDF": "a PDF",
    rb"BZh9": "bzip2 data",
    rb"\xfd7zXZ": "xz data",
    rb"\x28\xb5\x2f\xfd": "Zstandard data",
    rb"(?s).{257}ustar[\0 ]": "a tar archive, which must be unpacked",
    rb"SQLite format": "an SQLite database",
    rb"version https://git-lfs": "a Git LFS pointer",
    rb"\x78[\x9c\xda]": "zlib data, such as spaCy's DocBin",
    rb"\x80[\x02-\x05]": "a Python pickle",
    rb"\{\\rtf": "an RTF document",
    rb"(?i)\s*(%.*\s*)*+@relation": "an ARFF file",
    rb"""\s*(\w+ *= *)?\[\s*\(\s*["']""": "Python source",
    rb"(#.*\s*)*+1(\t[^\t\r\n]+){5}\t(\d+|_)(\t[^\t\r\n]+){3}[\r\n]": "CoNLL-U, which has no spans",
}


def _refuse_unread(file: File, wanted: Wanted) -> None:
    for signature, what in _UNREAD.items():
        if re.match(signature, file.start):
            raise InputError(f"{file.path}: this is {what}. Give the data as CSV, JSON or xlsx.")


# The first that recognises a file reads it, so the more particular come first.
_BINARY: tuple[Format, ...] = (workbooks.read_workbook, frames.read_parquet, _refuse_unread)
FORMATS: tuple[Format, ...] = (
    *_BINARY,
    records.read_json,
    records.read_xml,
    standoff.read_pubtator,
    lines.read_fasttext,
    lines.read_trec,
    conll.read_conll,
    delimited.read_delimited,
    lines.read_word_pairs,
    lines.read_label_lines,
    lines.read_lines,
)
_WITH_PARTS = (workbooks.read_workbook, records.read_json)
"""These may hold several tables, for `split` to choose from."""


def open_file(file: File, wanted: Wanted) -> Table:
    read, table = next((read, table) for read in FORMATS if (table := read(file, wanted)))
    if read not in _WITH_PARTS:
        table.split = wanted.split
    if read not in _BINARY and file.encoding in ("Windows-1252", "UTF-16-LE"):
        table.notes.append(
            f"The text was read as {file.encoding}. If its letters look wrong, save it as UTF-8."
        )
    return table
