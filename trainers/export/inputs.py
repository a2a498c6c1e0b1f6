"""Turns what a caller passes to `predict` into texts."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from taskpick.spaces.errors import InputError
from taskpick.spaces.examples import Texts
from taskpick.spaces.kinds import KINDS, Kind, Shape

_ROW_FORMS: dict[Shape, tuple[int | None, str, str]] = {
    "pair": (2, "two texts", '[("first text", "second text"), ...]'),
    "text": (1, "one text", '["a text", ...]'),
    "words": (None, "a list of words", '[["a", "sentence"], ...]'),
}


def as_texts(rows: Any, kind: Kind, columns: Sequence[str]) -> list[Texts]:
    """Take the texts from a DataFrame, or an iterable of tuples, lists, mappings or strings."""
    width, wanted, example = _ROW_FORMS[KINDS[kind].shape]
    advice = f"A {kind} model takes {wanted} a row, as in predict({example})."
    if hasattr(rows, "itertuples"):
        chosen = _text_columns(list(rows.columns), columns, width or 1)
        rows = rows[chosen].to_dict("records")
    if isinstance(rows, str | bytes | Mapping) or not isinstance(rows, Iterable):
        raise InputError(f"predict needs a list of rows, not a {type(rows).__name__}. {advice}")

    texts = []
    for number, row in enumerate(rows):
        cells = _cells(row, columns, width)
        if width is not None and len(cells) != width:
            raise InputError(f"row {number} has {len(cells)} value(s). {advice}")
        for cell in cells:
            if not isinstance(cell, str):
                raise InputError(f"row {number} holds a {type(cell).__name__}, not text. {advice}")
        texts.append(tuple(map(str, cells)))
    return texts


def _cells(row: Any, columns: Sequence[str], width: int | None) -> list[Any]:
    if isinstance(row, Mapping):
        cells = [row[name] for name in _text_columns(list(row), columns, width or 1)]
        row = cells if width else cells[0]
    if isinstance(row, str):
        return [row] if width else row.split()
    return list(row) if isinstance(row, Iterable) else [row]


def _text_columns(found: list[Any], trained_on: Sequence[str], count: int) -> list[Any]:
    if len(trained_on) == count and all(name in found for name in trained_on):
        return list(trained_on)
    if len(found) == count:
        return found
    raise InputError(
        f"cannot tell which of the columns {found} hold the text. Pass just {count} column(s)"
        + (f", or name them {list(trained_on)}." if len(trained_on) == count else ".")
    )
