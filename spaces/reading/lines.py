"""Reads text with no delimiter: fastText, `label text` lines, word pairs, or one text a line."""

import re
from collections.abc import Callable

from taskpick.spaces.errors import InputError
from taskpick.spaces.reading.cells import number
from taskpick.spaces.reading.decoding import File
from taskpick.spaces.reading.table import Cells, Table, Wanted

LABEL_LINES = "`label text` lines"
ONE_VALUE = "one value a line"

_FASTTEXT = re.compile(r"(?<!\S)__label__(\S*[^\s,])(?:\s*,(?!\S))?")
_FASTTEXT_IN_A_CELL = re.compile(
    r"__label__\S+?(\t.*\t|[,;|]\S|\t\")|[,;|\"]__label__|\t.*\t__label__"
)
_TREC = re.compile(r"([A-Z]+):[a-z]+ \S")
_TREC_CLASSES = {"ABBR", "DESC", "ENTY", "HUM", "LOC", "NUM"}
_CODE = re.compile(r"-?\d{1,3}(\.0)?")
_FIELD = re.compile(r"[%@#<\[]|\S+( ?[:=]| -)|[A-Z][A-Z\d]{1,3} ")
_OPENERS = {"the", "a", "an", "he", "she", "it", "i", "we", "they", "this", "patient", "pt"}
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


def _filled(file: File) -> list[str]:
    return [line.strip() for line in file.head if line.strip() and line[:3] != "```"]


def _table(file: File, form: str, split: Callable[[str], Cells]) -> Table:
    rows = ((n, split(line)) for n, line in enumerate(file.lines(), 1))
    return Table(str(file.path), f"{form}, {file.encoding}", rows)


def _labelled_table(file: File, split: Callable[[str], Cells]) -> Table:
    table = _table(file, LABEL_LINES, split)
    table.rows, table.names = (row for row in table.rows if any(row[1])), ("label", "text")
    return table


def _label_first(line: str) -> Cells:
    return [*line.split(maxsplit=1), "", ""][:2]


def read_fasttext(file: File, wanted: Wanted) -> Table | None:
    """Read lines with `__label__x` anywhere in them, unless it is one cell of a table."""
    lines = _filled(file)
    marked = [line for line in lines if _FASTTEXT.search(line)]
    if (
        len(marked) <= len(lines) / 2
        or marked[0] != lines[0]
        or _FASTTEXT_IN_A_CELL.search(lines[0])
    ):
        return None

    def split(line: str) -> Cells:
        labels = _FASTTEXT.findall(line)
        return [labels if len(labels) > 1 else "".join(labels), _FASTTEXT.sub("", line).strip()]

    return _labelled_table(file, split)


def read_trec(file: File, wanted: Wanted) -> Table | None:
    """Read `CLASS:fine text`, whose many classes would not pass for labels otherwise."""
    lines = _filled(file)
    coarse = [match[1] for line in lines if (match := _TREC.match(line))]
    if not wanted.allows("text") or len(coarse) <= 0.9 * len(lines):
        return None
    sure = wanted.labelled or _TREC_CLASSES.issuperset(coarse)
    return _labelled_table(file, _label_first) if sure else None


def read_word_pairs(file: File, wanted: Wanted) -> Table | None:
    """Read `word word score` with spaces between, or just the words where pairs are wanted."""
    rows = [line.split() for line in _filled(file) if not line.startswith("#")]
    widths = set(map(len, rows))
    scored = widths == {3} and all(number(row[2]) is not None for row in rows[1:] or rows)
    if scored if wanted.kind is None else wanted.needs("pair") and widths in ({2}, {3}):
        return _table(
            file, "space-separated text", lambda line: [line] if line[0] == "#" else line.split()
        )
    return None


def read_label_lines(file: File, wanted: Wanted) -> Table | None:
    """Read `label text` where the first words are few and recur. To predict, only 0/1 counts."""
    firsts = [line.split(maxsplit=1)[0] for line in _filled(file)]
    distinct = {word.casefold() for word in firsts}
    if not wanted.allows("text"):
        return None
    if wanted.form and wanted.form.label == "score":
        found = wanted.labelled and sum(number(word) is not None for word in firsts) > 0.9 * len(
            firsts
        )
    elif sum(_CODE.fullmatch(word) is not None for word in firsts) > 0.9 * len(firsts):
        few = len(distinct) <= max(5, len(firsts) / 2)
        found = distinct <= {"0", "1"} or (wanted.labelled and few)
    else:
        found = wanted.labelled and 2 <= len(distinct) <= min(len(firsts) / 2, 5 + len(firsts) / 20)
        return _word_labels(file, wanted) if found else None
    return _labelled_table(file, _label_first) if found else None


def _word_labels(file: File, wanted: Wanted) -> Table | None:
    """Take recurring first words for labels, unless they open sentences or name fields."""
    rows = [_label_first(line) for line in _filled(file)]
    opens = sum(word.casefold() in _OPENERS for word, _ in rows)
    runs_on = sum(word.istitle() and word.isalpha() and text[:1].islower() for word, text in rows)
    if opens > 0.3 * len(rows) or (runs_on > 0.8 * len(rows) and wanted.kind is None):
        return None
    blocks = [b.split() for b in re.split(r"\n\s*\n", "".join(file.head)) if "\n" in b.strip()]
    in_records = len(blocks) > 1 and len({block[0] for block in blocks}) == 1
    marked = sum(not text or _FIELD.match(f"{word} {text}") is not None for word, text in rows)
    cycle = len({word for word, _ in rows})
    in_turn = cycle > 2 and all(a[0] == b[0] for a, b in zip(rows, rows[cycle:], strict=False))
    if marked > len(rows) / 2 and (in_records or in_turn):
        codes = ", ".join(list(dict.fromkeys(word for word, _ in rows))[:5])
        raise InputError(
            f"{file.path}: the lines look like the fields of records ({codes}), and not like "
            "labels with texts. Give the data as a table, with a row for each record."
        )
    table = _labelled_table(file, _label_first)
    table.notes.append("Each line's first word is read as its label.")
    return table


def read_lines(file: File, wanted: Wanted) -> Table:
    def split(line: str) -> Cells:
        # A spreadsheet quotes the cells of a single column too, where they need it.
        quoted = _QUOTED.fullmatch(line.strip()) if "," in line or '""' in line else None
        return [quoted[1].replace('""', '"') if quoted else line.strip()]

    return _table(file, ONE_VALUE, split)
