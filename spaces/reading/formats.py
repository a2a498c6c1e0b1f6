"""Lists the formats. A file's content decides which it is, since extensions often lie."""

from collections.abc import Callable

from taskpick.spaces.reading import (
    conll,
    corpora,
    delimited,
    json_files,
    lines,
    refusals,
    standoff,
    typed_tables,
    workbooks,
    xml_files,
)
from taskpick.spaces.reading.decoding import File
from taskpick.spaces.reading.table import Table, Wanted

Format = Callable[[File, Wanted], Table | None]
"""Reads a file whose content it recognises, and returns `None` for any other."""

# The first that recognises a file reads it, so the more particular come first.
_BINARY: tuple[Format, ...] = (workbooks.read_workbook, typed_tables.read_parquet)
FORMATS: tuple[Format, ...] = (
    *_BINARY,
    refusals.refuse_unread,
    json_files.read_json,
    standoff.read_annotated_file,
    xml_files.read_xml,
    corpora.read_pubtator,
    lines.read_fasttext,
    lines.read_trec,
    conll.read_conll,
    delimited.read_delimited,
    lines.read_word_pairs,
    lines.read_label_lines,
    lines.read_lines,
)
_WITH_PARTS = (workbooks.read_workbook, json_files.read_json)
"""These may hold several tables, for `split` to choose from."""


def open_file(file: File, wanted: Wanted) -> Table:
    read, table = next((read, table) for read in FORMATS if (table := read(file, wanted)))
    if read not in _WITH_PARTS:
        table.split = wanted.split
    if read not in _BINARY and not file.encoding.upper().startswith(("ASCII", "UTF")):
        table.notes.append(
            f"The text was read as {file.encoding}. If its letters look wrong, save it as UTF-8."
        )
    return table
