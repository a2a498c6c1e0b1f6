"""Reading gold labels and predictions, and lining them up."""

import csv
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from taskpick.search.store.tables import PREDICTIONS_HEADER, read_cell
from taskpick.spaces.errors import InputError
from taskpick.spaces.examples import Examples
from taskpick.spaces.kinds import KINDS, Kind, LabelType
from taskpick.spaces.reading.cells import number
from taskpick.spaces.reading.inputs import read_labels, stream_texts
from taskpick.spaces.reading.label_file import label_rows, without_empty_end
from taskpick.spaces.reading.labels import class_key, parse_classes
from taskpick.spaces.reading.read import read_examples
from taskpick.spaces.reading.table import shown
from taskpick.spaces.spec.data import Column, DataReference

_TAG = re.compile(r"O|[BI]-\S+")


@dataclass(frozen=True)
class PredictionFile:
    path: Path
    cells: Sequence[tuple[int, str]]
    """Each prediction's line number and text."""
    rows: Sequence[int] | None = None
    """Which rows they are for, where the file says so."""


def read_predictions(path: Path) -> PredictionFile:
    """One a line, as `taskpick predict` prints them; or a run's `test_predictions.csv`."""
    lines = [(line, str(cells[0])) for line, cells in without_empty_end(label_rows(path)[1])]
    if not lines:
        raise InputError(f"{path}: there are no predictions. Give one a line.")
    if lines[0][1] != ",".join(PREDICTIONS_HEADER):
        return PredictionFile(path, lines)
    cells, rows = [], []
    for line, text in lines[1:]:
        row, *labels = next(csv.reader([text])) or [""]
        if not row.isdecimal() or len(labels) != 2:
            raise InputError(f"{path}, line {line}: expected {lines[0][1]}, as in its header.")
        cells.append((line, read_cell(labels[1])))
        rows.append(int(row))
    return PredictionFile(path, cells, rows)


def read_gold(
    path: Path, given: PredictionFile, kind: Kind | None, label: Column | None, by: Sequence[Column]
) -> Examples:
    """The labelled rows that `given` predicts."""
    try:
        gold = read_labels(path, label)
    except InputError:
        if kind is None:
            raise
        gold = _read_data_set(path, kind, label, by)
    if not any(gold.texts):
        if by:
            raise InputError(f"--by needs a data set with texts, and {path} holds labels alone.")
        gold = _bare_labels_as(kind or _likely_kind(gold, given), gold, path)
    elif by or kind not in (None, gold.kind):
        gold = _read_data_set(path, kind, label, by)
    if given.rows is not None and len(given.rows) < len(gold):
        wanted = set(given.rows)
        gold = gold.take(i for i, row in enumerate(gold.row_numbers) if row in wanted)
    return gold


def _read_data_set(
    path: Path, kind: Kind | None, label: Column | None, by: Sequence[Column]
) -> Examples:
    gold = read_examples(DataReference(path=path, kind=kind, label=label), extra=by).examples
    if gold.labels is None:
        raise InputError(f"{path}: no labels were found. Name their column with --label.")
    return gold


def _likely_kind(gold: Examples, given: PredictionFile) -> Kind:
    """Zeros and ones are classes, unless the predictions lie between them."""
    if set(gold.classes) == {"0", "1"} and any(number(c) not in (0, 1) for _, c in given.cells):
        return "similarity"
    tags = {tag for name in gold.classes for tag in name.split()}
    return "tagging" if tags and all(map(_TAG.fullmatch, tags)) else gold.kind


def _bare_labels_as(kind: Kind, gold: Examples, path: Path) -> Examples:
    if kind == gold.kind:
        return gold
    cells = [(row + 1, str(label)) for row, label in zip(gold.row_numbers, gold.gold, strict=True)]
    return replace(gold, kind=kind, labels=_parse(kind, PredictionFile(path, cells)))


def line_up(given: PredictionFile, gold: Examples, gold_path: Path) -> list[Any]:
    """A label for each of `gold`'s rows."""
    if len(given.cells) != len(gold):
        total = _count_rows(gold, gold_path)
        by_row = dict(zip(given.rows or range(len(given.cells)), given.cells, strict=True))
        if len(by_row) != total or not by_row.keys() >= set(gold.row_numbers):
            raise InputError(
                f"{given.path} has {len(given.cells):,} predictions, and {gold_path} has "
                f"{total:,} rows. Give one prediction a line for each row, in order."
            )
        given = PredictionFile(given.path, [by_row[row] for row in gold.row_numbers])
    labels = _parse(gold.kind, given)
    return _CHECKS[KINDS[gold.kind].label](labels, gold, given)


def _count_rows(gold: Examples, path: Path) -> int:
    """Those without a label too, since `taskpick predict` prints a line for each."""
    if any(gold.texts):
        return sum(1 for _ in stream_texts(path, gold.kind))
    return max(gold.row_numbers, default=-1) + 1


def _tags(cell: str) -> tuple[str, ...] | None:
    tags = tuple(cell.split())
    return tags if tags and all(map(_TAG.fullmatch, tags)) else None


_PARSERS: dict[LabelType, tuple[str, Callable[[str], Any]]] = {
    "score": ("a finite number", number),
    "class": ("a class", lambda cell: parse_classes([cell])[0] or cell or None),
    "tags": ("a BIO tag for each word", _tags),
}


def _parse(kind: Kind, file: PredictionFile) -> list[Any]:
    wanted, parse = _PARSERS[KINDS[kind].label]
    labels = {cell: parse(cell) for cell in {cell for _, cell in file.cells}}
    for line, cell in file.cells:
        if labels[cell] is None:
            raise InputError(
                f"{file.path}, line {line}: found {shown(cell)}, and {kind} takes {wanted}. "
                "Correct the line, or give another --kind."
            )
    return [labels[cell] for _, cell in file.cells]


def _varying(labels: list[Any], gold: Examples, given: PredictionFile) -> list[Any]:
    for what, values in (("gold score", gold.gold), (f"prediction in {given.path}", labels)):
        if len(set(values)) == 1:
            raise InputError(
                f"every {what} is {values[0]:g}, so there is no correlation. Check the file."
            )
    return labels


def _spelt_as_gold(labels: list[Any], gold: Examples, given: PredictionFile) -> list[Any]:
    known = {class_key(name): name for name in set(gold.gold)}
    if not known.keys() & set(map(class_key, labels)):
        raise InputError(
            f"{given.path}: no prediction is one of the gold classes, such as "
            f"{shown(gold.gold[0])}. The first is {shown(labels[0])}. Use the same names in both "
            "files; for scores, give --kind similarity."
        )
    return [known.get(class_key(label), label) for label in labels]


def _one_tag_a_word(labels: list[Any], gold: Examples, given: PredictionFile) -> list[Any]:
    for (line, _), tags, wanted in zip(given.cells, labels, gold.gold, strict=True):
        if len(tags) != len(wanted):
            raise InputError(
                f"{given.path}, line {line}: found {len(tags)} tags for a row of {len(wanted)} "
                "words. Give one tag a word, with spaces between."
            )
    return labels


_CHECKS: dict[LabelType, Callable[[list[Any], Examples, PredictionFile], list[Any]]] = {
    "score": _varying,
    "class": _spelt_as_gold,
    "tags": _one_tag_a_word,
}
