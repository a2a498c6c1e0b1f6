"""Leaves one example in each row of a table: parses lists in cells, and gathers words."""

import re
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from taskpick.spaces.reading import names
from taskpick.spaces.reading.annotation_tools import annotated_table
from taskpick.spaces.reading.cells import Nested, parse_cell
from taskpick.spaces.reading.header import take_header, usual_width
from taskpick.spaces.reading.profile import Profile, profile_columns
from taskpick.spaces.reading.table import Cells, Row, Table, Wanted
from taskpick.spaces.reading.tags import OUTSIDE, are_bare_types, has_spans, is_tag, tag_share


def tidy(table: Table, wanted: Wanted, expected: Collection[str], wary: bool = False) -> Table:
    """Take a table's header, as `take_header` does, and give each example a row."""
    take_header(table, expected, wary)
    if table.text_names:
        return table
    _parse_lists(table)
    columns = _profiles(table)
    has_responses = any(name.endswith(".responses.users") for name in table.names or ())
    if has_responses or (wanted.allows("words") and any(column.nested for column in columns)):
        return _as_records(table, wanted, has_responses)
    return (wanted.allows("words") and _with_sentences(table, columns, wanted)) or table


def _profiles(table: Table) -> list[Profile]:
    sample = [cells for _, cells in table.sample()]
    header = table.names or ()
    return profile_columns(header, sample, len(header) or usual_width(sample))


def _parse_lists(table: Table) -> None:
    listed = set()
    for column in _profiles(table):
        cells = column.values[:100]
        if sum(parse_cell(cell) is not cell for cell in cells) > 0.9 * len(cells):
            listed.add(column.position)
        elif any(cell.startswith('{"choices":') for cell in column.values):
            # Label Studio writes one choice bare, and several as JSON.
            listed.add(column.position)
    if listed:
        table.rows = (
            (row, [parse_cell(cell) if at in listed else cell for at, cell in enumerate(cells)])
            for row, cells in table.rows
        )


def _as_records(table: Table, wanted: Wanted, has_responses: bool) -> Table:
    """Read a text and a cell of spans, or Argilla's responses, as if they were a JSON record."""

    def records(rows: Iterator[Row]) -> Iterator[tuple[int, dict[str, Any]]]:
        for row, cells in rows:
            values = (cell.value if isinstance(cell, Nested) else cell or None for cell in cells)
            yield row, dict(zip(table.names or ("text", "spans"), values, strict=False))

    def tagged(rows: Iterator[Row]) -> Table:
        return annotated_table(table.where, table.form, table.unit, records(rows), wanted)

    if not has_responses and not tagged(iter(table.sample())).text_names:
        return table
    made = tagged(table.rows)
    made.notes[:0] = table.notes
    table.rows, table.names, table.notes = made.rows, made.names, made.notes
    table.text_names, table.label_names = made.text_names, made.label_names
    return table


def _with_sentences(table: Table, columns: Sequence[Profile], wanted: Wanted) -> Table | None:
    """Gather a table with a word in each row into sentences, if that is what it is."""
    worded = any(column.key in names.WORDS for column in columns)
    tags = [column for column in columns if _tags_words(column, worded)]
    single = [
        column
        for column in columns
        if column not in tags
        and column.values
        and sum(" " in value for value in column.values) <= len(column.values) / 20
    ]
    named = [column for column in single if column.key in names.WORDS]
    marks = [column for column in columns if column not in (*tags, *named) and _marks(column)]
    words = named or [column for column in single if column not in marks and not column.numbers]
    step = _step(table.sample())
    restart = [c for c in marks if c.sparse or c.repeats or c.distinct < len(c.values)]
    divided = bool(restart) or any(b - a > step for (a, _), (b, _) in pairwise(table.sample()))
    by_sentence = any(column.key.startswith("sent") for column in marks)
    if not words or not (tags or (named and divided and (by_sentence or wanted.needs("words")))):
        return None
    if not divided:
        table.notes.append("Nothing marks the sentences, so they are cut at each . ! and ?")
    header = list(table.names or (f"column {column.position}" for column in columns))
    if not table.names:
        header[words[0].position] = "tokens"
    tags = [column for column in tags if has_spans(column.values)] or tags
    label = [column for column in tags if names.is_label(column.name or "")] or tags[-1:]
    # Where every word names its sentence, an empty row divides nothing.
    numbered = any(c.key.startswith("sent") and c.repeats and not c.sparse for c in marks)
    return replace(
        table,
        rows=_sentences(
            table, len(header), words[0].position, marks, None if numbered else step, not divided
        ),
        names=tuple(header),
        text_names=(header[words[0].position],),
        label_names=tuple(header[column.position] for column in label),
        empty_rows=deque(),
    )


def sentences_of(table: Table) -> Table:
    """Gather CoNLL's lines into sentences. The word is the first field that does not count them."""
    header = list(table.names or ())
    columns = profile_columns((), [cells for _, cells in table.sample()], len(header))
    word = 0
    while word < len(columns) - 2 and (_marks(columns[word]) or _holds_ranges(columns[word])):
        word += 1
    header[0], header[word] = "column 0", "tokens"
    rows = _sentences(table, len(header), word, columns[:word], None, False)
    layers = [c for c in columns[word + 1 : -1] if has_spans(c.values)]
    prefixed = [c for c in layers if tag_share(c.values) > 0.9]
    label = header[-1]
    if set(columns[-1].values) <= OUTSIDE:
        for layer in (prefixed or [c for c in layers if are_bare_types(c.values)])[-1:]:
            label = header[layer.position]
            table.notes.append(f"The last column marks no span, so the tags are in {label!r}.")
    if others := [header[c.position] for c in prefixed if header[c.position] != label]:
        table.notes.append(
            f"Several columns hold tags, and {label!r} is read. `label: {others[0]}` takes another."
        )
    stated: dict[str, Any] = {"text_names": ("tokens",), "label_names": (label,)}
    return replace(table, rows=rows, names=tuple(header), **stated)


def _tags_words(column: Profile, beside_words: bool) -> bool:
    values = column.values
    if tag_share(values) > 0.9:
        outside = sum(value in OUTSIDE for value in values)
        return outside > 0 and (outside < len(values) or names.is_known(column.name or ""))
    # Bare types. Blood groups have an O too, but not mostly.
    if beside_words and column.key in ("tag", "tags", "ner", "nertag", "entity"):
        return are_bare_types(values)
    outside = max(map(values.count, "Oo_" if beside_words else "O"))
    return outside > 0.6 * len(values) and column.distinct < len(values) / 3


def _holds_ranges(column: Profile) -> bool:
    """Whether it gives each word's place, as `2-7` for a sentence and a word or for offsets."""
    return all(re.fullmatch(r"\d+-\d+", value) for value in column.values)


def _counts_words(column: Profile) -> bool:
    """Whether it numbers the words, starting again at each sentence or running on."""
    numbers = column.numbers
    steps = sum(b in (a + 1, 0, 1) for a, b in pairwise(numbers))
    rises = sum(b == a + 1 for a, b in pairwise(numbers))
    return steps > 0.9 * (len(numbers) - 1) and rises > (len(numbers) - 1) / 2 > 0


def _marks(column: Profile) -> bool:
    """Whether it shows where sentences start: by numbering their words, or by naming them."""
    if _counts_words(column):
        return True
    values, name = column.values, column.name
    if name is None or not name.isascii():
        coded = all(any(map(str.isdigit, value)) for value in values)
        return column.distinct > 1 and coded and (column.repeats or column.sparse)
    return bool(values) and (names.is_id(name) or column.key.startswith(("sent", "doc", "seq")))


def _step(sample: Sequence[Row]) -> int:
    """Measure how far apart neighbouring rows are numbered. A longer step is an empty row."""
    return min((b - a for (a, _), (b, _) in pairwise(sample)), default=1)


def _sentences(
    table: Table, width: int, word: int, marks: Sequence[Profile], step: int | None, at_stops: bool
) -> Iterator[Row]:
    """Yield a row for each sentence, with a list in each column that differs from word to word."""
    counters = [c.position for c in marks if _counts_words(c) and not c.sparse]
    ids = [c.position for c in marks if c.position not in counters and (c.sparse or c.repeats)]
    sentence: list[Cells] = []
    first = last = 0
    current: dict[int, str] = {}

    def gathered() -> Row:
        columns = enumerate(zip(*sentence, strict=True))
        return first, [
            cells[0] if at in ids or (at != word and _is_constant(cells)) else list(cells)
            for at, cells in columns
        ]

    for row, cells in table.rows:
        if len(cells) != width:
            if any(cells[width:]):
                raise table.error(row, "there are too many cells. Put quotes around the word.")
            cells = [*cells, *[""] * width][:width]
        if sentence and (
            not any(cells)
            or (step is not None and row - last > step)
            or (at_stops and sentence[-1][word] in (".", "!", "?"))
            or any(cells[at] not in ("", current.get(at)) for at in ids)
            or any(cells[at] in ("0", "1") and sentence[-1][at] != "0" for at in counters)
        ):
            yield gathered()
            sentence = []
        last = row
        current.update({at: cells[at] for at in ids if cells[at]})
        if cells[word]:
            first = first if sentence else row
            sentence.append(cells)
    if sentence:
        yield gathered()


def _is_constant(cells: Sequence[str]) -> bool:
    """Whether a column speaks of a whole sentence, as a split or a patient does."""
    return len(set(cells)) == 1 and bool(cells[0]) and not is_tag(cells[0]) and len(cells[0]) > 1
