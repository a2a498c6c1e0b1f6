"""Reads for `predict` and `score`, which take a file rather than a spec."""

from collections.abc import Iterator, Sequence
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple

from taskpick.spaces.errors import InputError
from taskpick.spaces.examples import Examples, Texts
from taskpick.spaces.kinds import KINDS, Kind
from taskpick.spaces.reading import labels, names
from taskpick.spaces.reading.cells import cell_text, number
from taskpick.spaces.reading.columns import Columns
from taskpick.spaces.reading.folders import open_path
from taskpick.spaces.reading.label_file import label_rows, without_empty_end
from taskpick.spaces.reading.lines import LABEL_LINES, ONE_VALUE
from taskpick.spaces.reading.read import read_examples
from taskpick.spaces.reading.reshape import tidy
from taskpick.spaces.reading.table import Cells, Row, Table, Wanted
from taskpick.spaces.reading.texts import text_rows
from taskpick.spaces.spec.data import Column, DataReference


class InputRow(NamedTuple):
    """One data row of a file to predict."""

    texts: Texts | None
    """`None` if the row has no text."""
    cells: Sequence[str]
    """The row as the file has it, `Inputs.width` cells. A list's items are joined by spaces."""
    position: int | None
    """What `Examples.row_numbers` calls this row; `None` for a row of empty cells."""


class Inputs:
    """The data rows of a file to predict. Iterate once to get each `InputRow` in order.

    The text columns are `text`; or `preferred`, the model's own, if the file has them all;
    or else inferred.
    """

    def __init__(
        self,
        path: Path,
        kind: Kind,
        text: Sequence[Column] | None = None,
        preferred: Sequence[str] = (),
    ) -> None:
        self._kind, self._text, self._preferred = kind, text or (), preferred
        self._tables: list[Table] = []
        self._shards = map(self._open, open_path(path, Wanted(kind, labelled=False)))
        self._first = columns, _ = next(self._shards)
        self.header: tuple[str, ...] = columns.header
        """The file's column names; empty if it has none."""
        self.width = columns.width

    def _open(self, table: Table) -> tuple[Columns, Iterator[tuple[int, Texts, Cells]]]:
        expected = [name for name in (*self._text, *self._preferred) if isinstance(name, str)]
        table = tidy(table, Wanted(self._kind), expected, wary=True)
        if table.form.startswith(LABEL_LINES):
            table.notes.append("Each line's label is left out of its text.")
        self._tables.append(table)
        columns = Columns(table)
        named = [columns.require(column) for column in self._text]
        own = [] if named else columns.inherited(self._preferred, columns.width)
        chosen = columns.choose_texts(self._kind, named, own)
        # The last column, where it is a label, shows whether a long row's cells have shifted.
        last = [column for column in columns.all[-1:] if column not in chosen]
        last = [column for column in columns.all if column.holds_tags][-1:] or last
        return columns, text_rows(table, columns.width, chosen, last, KINDS[self._kind].shape)

    def __iter__(self) -> Iterator[InputRow]:
        blank, positions = InputRow(None, [""] * self.width, None), count()
        for columns, rows in chain([self._first], self._shards):
            if (columns.header, columns.width) != (self.header, self.width):
                raise InputError(
                    f"{columns.where}: its columns differ from the first file's. Give one file."
                )
            empty = self._tables[-1].empty_rows
            for row, texts, cells in rows:
                while empty and empty[0] < row:
                    empty.popleft()
                    yield blank
                plain = [*map(cell_text, cells[: self.width])]
                yield InputRow(texts if any(texts) else None, plain, next(positions))
            yield from [blank] * len(empty)

    @property
    def notes(self) -> list[str]:
        """Whatever was not taken for data, in sentences. They are whole once the rows are read."""
        found = (note for table in self._tables for note in (*table.passed_over(), *table.notes))
        return list(dict.fromkeys(found))


def stream_texts(
    path: Path, kind: Kind, text: Sequence[Column] | None = None, preferred: Sequence[str] = ()
) -> Iterator[Texts]:
    """Yield the texts of each row that `read_examples` counts, with or without a label."""
    form = KINDS[kind]
    nothing = () if form.shape == "words" else ("",) * form.text_columns
    for row in Inputs(path, kind, text, preferred):
        if row.position is not None:
            yield row.texts or nothing


def read_labels(path: Path, label: Column | None = None) -> Examples:
    """Read gold labels, from one label a line or from any data set.

    Rows with no label are left out, and `row_numbers` gives the others' positions among all
    rows, which are those that `stream_texts` yields. From bare labels the texts are empty
    tuples, and the kind is `similarity` for scores and `text_class` for 0/1 or words.
    """
    table, *shards = open_path(path, Wanted())
    if label is None and not shards and _holds_one_value_a_line(table):
        table, rows = label_rows(path)
        return _bare_labels(table, without_empty_end(rows))
    table = tidy(table, Wanted(), [label] if isinstance(label, str) else [])
    columns = Columns(table)
    texts = any(c.prose or c.holds_lists or names.is_text(c.name or "") for c in columns.all)
    if not texts and not shards:
        found = columns.infer_label(None, (), False) if label is None else [columns.require(label)]
        if len(found) == 1:
            at = found[0].position
            return _bare_labels(table, [(n, cells[at:] or [""]) for n, cells in table.rows])
    examples = read_examples(DataReference(path=path, label=label)).examples
    if examples.labels is None:
        raise InputError(f"{path}: no labels were found. Name their column with --label.")
    return examples


def _holds_one_value_a_line(table: Table) -> bool:
    sample = [tuple(map(str, cells)) for _, cells in table.sample() if cells]
    if table.form.startswith(LABEL_LINES):
        # Classes of two words look like a label and a text, but they recur.
        return len(set(sample)) <= len(sample) / 2 or not any(text for _, text in sample)
    if table.delimiter == ",":
        # Decimal commas make one column of scores look like two of whole numbers.
        scores = all(number(",".join(cells)) is not None for cells in sample[1:])
        return scores and (len(sample[0]) == 1 or number(",".join(sample[0])) is not None)
    return table.form.startswith(ONE_VALUE)


def _bare_labels(table: Table, rows: Sequence[Row]) -> Examples:
    cells = [str(cells[0]) for _, cells in rows]
    values: Sequence[float | str | None]
    if labels.are_scores(cells):
        values = labels.parse_scores(cells, lambda i, problem: table.error(rows[i][0], problem))
        examples = Examples("similarity", [()] * len(cells), values)
    else:
        found = labels.parse_classes(cells)
        spelling = labels.one_spelling(filter(None, found))
        values = [name and spelling[name] for name in found]
        classes = tuple(sorted(set(spelling.values())))
        examples = Examples("text_class", [()] * len(cells), values, classes)
    present = [position for position, value in enumerate(values) if value is not None]
    if not present:
        raise InputError(f"{table.where}: there are no labels. Give one a line.")
    return examples if len(present) == len(values) else examples.take(present)
