"""One table's rows as texts and labels."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from sys import intern
from typing import Any

import numpy as np
from numpy.typing import NDArray

from taskpick.spaces.errors import InputError
from taskpick.spaces.examples import Texts
from taskpick.spaces.kinds import KINDS, Kind
from taskpick.spaces.reading import labels
from taskpick.spaces.reading.cells import clean, number
from taskpick.spaces.reading.header import take_header
from taskpick.spaces.reading.label_file import label_rows, without_empty_end
from taskpick.spaces.reading.layout import Columns, Layout
from taskpick.spaces.reading.profile import Profile
from taskpick.spaces.reading.rows import text_rows
from taskpick.spaces.reading.table import Table, shown
from taskpick.spaces.reading.tags import to_bio
from taskpick.spaces.spec.data import Column, DataReference, as_tuple


@dataclass(frozen=True)
class Request:
    """What is known about a table before it is read."""

    reference: DataReference
    kind: Kind | None = None
    like: Layout | None = None
    """The columns of a related file, used where this one has them."""
    extra: Sequence[Column] = ()
    """Further columns to keep, where the table has them."""


@dataclass
class Part:
    """Every row of a table, whether or not it can be used."""

    table: Table
    kind: Kind
    layout: Layout
    texts: list[Texts]
    labels: list[Any]
    columns: dict[str, list[str]] = field(default_factory=dict)
    ratings: NDArray[np.float64] | None = None
    """(rows, raters), NaN where a rater gave none."""


def read_table(table: Table, request: Request) -> Part:
    reference = request.reference
    asked = [*as_tuple(reference.text), *as_tuple(reference.label), *request.extra]
    asked += [*request.like.text, *request.like.label] if request.like else []
    take_header(table, [name for name in asked if isinstance(name, str) and not name.isdecimal()])
    columns = Columns(table, request.extra)
    texts, label = _choose(columns, request)
    raters = label if len(label) > 1 else columns.raters(texts)
    extra = columns.extra
    tagging = request.kind == "tagging" or (
        request.kind is None
        and len(texts) == 1
        and texts[0].holds_lists
        and all(column.holds_lists for column in label)
    )

    numbers, rows = array("q"), []
    kept: dict[int, list[Any]] = {c.position: [] for c in (*label, *raters, *extra.values())}
    for row, row_texts, cells in text_rows(table, columns.width, texts, label, tagging):
        numbers.append(row)
        rows.append(row_texts)
        for position, column in kept.items():
            # A row with no text, such as a title, may hold anything in the label's place.
            cell = cells[position] if any(row_texts) else ""
            column.append(intern(cell) if type(cell) is str else cell)

    def complain(position: int, problem: str) -> InputError:
        return table.error(numbers[position], problem)

    label_cells = [kept[column.position] for column in label]
    blame: labels.Complaint = complain
    if reference.label_file is not None:
        cells, blame = _labels_from_file(reference.label_file, table, len(rows))
        label_cells = [cells]
    if tagging:
        kind: Kind = "tagging"
        values = _tags(rows, label_cells, reference, blame)
    else:
        label_cells = [_single_values(cells, table, blame) for cells in label_cells]
        kind = request.kind or _infer_kind(len(texts), label_cells)
        values = _values(kind, request.kind is None, len(rows), label_cells, blame)
    layout = Layout(tuple(c.title for c in texts), tuple(c.title for c in label), columns.width)
    named = {name: [clean(str(cell)) for cell in kept[c.position]] for name, c in extra.items()}
    ratings = _ratings([kept[column.position] for column in raters]) if raters else None
    return Part(
        table, kind, layout, rows, values, named, ratings if KINDS[kind].label == "score" else None
    )


def _choose(columns: Columns, request: Request) -> tuple[list[Profile], list[Profile]]:
    reference, like, kind = request.reference, request.like, request.kind
    texts = [columns.require(column) for column in as_tuple(reference.text)]
    label = [columns.require(column) for column in as_tuple(reference.label)]
    if len(texts) > 2 or (texts and kind and len(texts) != KINDS[kind].text_columns):
        need = f"{kind} takes {KINDS[kind].text_columns}" if kind else "a row has one or two"
        raise InputError(f"{columns.where}: `text` names {len(texts)} columns, but {need}.")
    if len({*texts, *label}) < len(texts) + len(label):
        raise InputError(f"{columns.where}: `text` and `label` name a column twice. Remove one.")
    if like:
        texts = texts or columns.inherited(like.text, like.width)
        label = label or columns.inherited(like.label, like.width)
    texts = texts or columns.infer_texts(kind, label)
    if reference.label_file is not None:
        return texts, []
    # Beside a related file's header, an unknown name is some other column, not the label.
    by_name_only = bool(like and columns.header and isinstance(like.text[0], str))
    return texts, label or columns.infer_label(kind, texts, by_name_only)


def _labels_from_file(path: Path, table: Table, rows: int) -> tuple[list[Any], labels.Complaint]:
    source, lines = label_rows(path)
    lines = without_empty_end(lines, keep=rows)
    if len(lines) != rows:
        raise InputError(
            f"{path}: there are {len(lines):,} labels for the {rows:,} rows of {table.where}. "
            "Give one line for each row, in the same order."
        )
    return [cells[0] for _, cells in lines], lambda i, problem: source.error(lines[i][0], problem)


def _single_values(cells: list[Any], table: Table, complain: labels.Complaint) -> list[Any]:
    for position, cell in enumerate(cells):
        if not isinstance(cell, str):
            raise complain(position, f"the label {shown(cell)} is a list. Give one label a row.")
    return labels.unhide(cells) if table.hides_labels else cells


def _infer_kind(texts: int, label_cells: Sequence[Sequence[str]]) -> Kind:
    if texts == 1:
        return "text_class"
    if len(label_cells) != 1 or not any(label_cells[0]) or labels.are_scores(label_cells[0]):
        return "similarity"
    return "pair_class"


def _values(
    kind: Kind,
    inferred: bool,
    rows: int,
    label_cells: Sequence[Sequence[str]],
    complain: labels.Complaint,
) -> list[Any]:
    if not label_cells:
        return [None] * rows
    if KINDS[kind].label == "score":
        scores = [labels.parse_scores(cells, complain) for cells in label_cells]
        return scores[0] if len(scores) == 1 else [*map(_mean, zip(*scores, strict=True))]
    if len(label_cells) > 1:
        raise complain(0, "only similarity scores can be averaged. Give `label` one column.")
    classes = labels.parse_classes(label_cells[0])
    for name in dict.fromkeys(classes) if inferred else ():
        if (value := number(name)) is not None and not value.is_integer():
            raise complain(
                classes.index(name),
                f"the label {shown(name)} is a score, but scores need two text columns and labels "
                "that are all numbers. Name the columns with `text`, or give the `kind`.",
            )
    return classes


def _mean(scores: Sequence[float | None]) -> float | None:
    given = [score for score in scores if score is not None]
    return sum(given) / len(given) if given else None


def _ratings(columns: Sequence[Sequence[Any]]) -> NDArray[np.float64]:
    return np.array([[number(cell) for cell in cells] for cells in columns], dtype=np.float64).T


def _tags(
    rows: Sequence[Texts],
    label_cells: Sequence[Sequence[Any]],
    reference: DataReference,
    complain: labels.Complaint,
) -> list[Any]:
    result: list[Any] = [None] * len(rows)
    for position, cell in enumerate(label_cells[0] if label_cells else ()):
        tags = cell.split() if isinstance(cell, str) else cell
        if not any(tags):
            continue
        if len(tags) != len(rows[position]) or not all(tags):
            found = f"{sum(map(bool, tags))} tags for {len(rows[position])} words"
            raise complain(position, f"there are {found}. Give each word one tag.")
        if any(tag.isdecimal() and tag != "0" for tag in tags):
            raise complain(position, "the tags are numbers. Give their names, such as B-drug.")
        result[position] = tuple(map(intern, to_bio(tags, reference.tags)))
    return result
