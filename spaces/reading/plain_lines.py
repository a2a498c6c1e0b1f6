"""Text with no delimiter: `label text` lines, or one text a line."""

import re
from collections.abc import Iterator, Sequence

from taskpick.spaces.reading.decoding import File
from taskpick.spaces.reading.table import Row, Table

LABEL_LINES = "`label text` lines"
ONE_VALUE = "one value a line"

_FASTTEXT = "__label__"
_CODE = re.compile(r"-?\d{1,3}(\.0)?|__label__\S+")
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


def starts_with_labels(head: Sequence[str], words_too: bool) -> bool:
    """Whether the first words are few codes, or with `words_too` few words, that recur."""
    firsts = [line.split(maxsplit=1)[0] for line in head if line.strip()]
    distinct = {word.casefold() for word in firsts}
    if sum(_CODE.fullmatch(word) is not None for word in firsts) > 0.9 * len(firsts):
        sure = distinct <= {"0", "1"} or firsts[0].startswith(_FASTTEXT)
        return sure or (words_too and len(distinct) <= max(5, len(firsts) / 2))
    return words_too and 2 <= len(distinct) <= min(len(firsts) / 2, 5 + len(firsts) / 20)


def read_label_lines(file: File) -> Table:
    table = Table(str(file.path), f"{LABEL_LINES}, {file.encoding_title}", iter(()))

    def rows() -> Iterator[Row]:
        for number, line in enumerate(file.lines(), 1):
            if not line.strip():
                continue
            label, text, *_ = *line.split(maxsplit=1), ""
            if text.startswith(_FASTTEXT):
                raise table.error(number, "there are several labels. Keep one on each line.")
            yield number, [label.removeprefix(_FASTTEXT), text]

    table.rows, table.names = rows(), ("label", "text")
    return table


def read_lines(file: File) -> Table:
    def rows() -> Iterator[Row]:
        for number, line in enumerate(file.lines(), 1):
            # A spreadsheet quotes the cells of a single column too, where they need it.
            quoted = _QUOTED.fullmatch(line.strip()) if "," in line or '""' in line else None
            yield number, [quoted[1].replace('""', '"') if quoted else line.strip()]

    return Table(str(file.path), f"{ONE_VALUE}, {file.encoding_title}", rows())
