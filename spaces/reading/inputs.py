"""Reading for `predict` and `score`, which take a file rather than a spec."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from taskpick.spaces.errors import InputError
from taskpick.spaces.examples import Examples, Texts
from taskpick.spaces.kinds import KINDS, Kind
from taskpick.spaces.reading import labels, names
from taskpick.spaces.reading.cells import number as as_number
from taskpick.spaces.reading.formats import open_table
from taskpick.spaces.reading.header import take_header
from taskpick.spaces.reading.label_file import label_rows, without_empty_end
from taskpick.spaces.reading.layout import Columns
from taskpick.spaces.reading.plain_lines import LABEL_LINES, ONE_VALUE
from taskpick.spaces.reading.read import read_examples
from taskpick.spaces.reading.rows import text_rows
from taskpick.spaces.reading.table import Row, Table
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
        form = KINDS[kind]
        if text and len(text) != form.text_columns:
            raise InputError(
                f"{len(text)} text columns are named, but {kind} takes {form.text_columns}."
            )
        self._table = table = open_table(path, kind, labelled=False)
        expected = [name for name in (*(text or ()), *preferred) if isinstance(name, str)]
        take_header(table, expected, wary=True)
        columns = Columns(table)
        chosen = (
            [columns.require(column) for column in text or ()]
            or columns.inherited(preferred, columns.width)
            or columns.infer_texts(kind, ())
        )
        # The last column, where it is a label, shows whether a long row's cells have shifted.
        last = [column for column in columns.all[-1:] if column not in chosen]
        self._rows = text_rows(table, columns.width, chosen, last, form.shape == "words")
        self.header: tuple[str, ...] = table.names or ()
        """The file's column names; empty if it has none."""
        self.width = columns.width

    def __iter__(self) -> Iterator[InputRow]:
        empty, blank = self._table.empty_rows, InputRow(None, [""] * self.width, None)
        for position, (number, texts, cells) in enumerate(self._rows):
            while empty and empty[0] < number:
                empty.popleft()
                yield blank
            plain = [c if isinstance(c, str) else " ".join(c) for c in cells[: self.width]]
            yield InputRow(texts if any(texts) else None, plain, position)
        yield from [blank] * len(empty)

    @property
    def notes(self) -> list[str]:
        """Name whatever was not taken for data. The list is whole once the rows are read."""
        return [*self._table.passed_over(), *self._table.notes]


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
    """`read_labels(path, label=None) -> Examples`, from one label a line or from any data set.

    Rows with no label are left out, and `row_numbers` gives the others' positions among all
    rows, which are those that `stream_texts` yields. From bare labels the texts are empty
    tuples, and the kind is `similarity` for scores and `text_class` for 0/1 or words.
    """
    table = open_table(path)
    if label is None and _holds_one_value_a_line(table):
        table, rows = label_rows(path)
        return _bare_labels(table, without_empty_end(rows))
    take_header(table, [label] if isinstance(label, str) else [])
    columns = Columns(table)
    if not any(c.prose or c.holds_lists or names.is_text(c.name or "") for c in columns.all):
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
        scores = all(as_number(",".join(cells)) is not None for cells in sample[1:])
        return scores and (len(sample[0]) == 1 or as_number(",".join(sample[0])) is not None)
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
