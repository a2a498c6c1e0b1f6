"""Reads JSON and JSON Lines, and finds the records in them."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from taskpick.spaces.errors import InputError
from taskpick.spaces.reading import corpora, limits
from taskpick.spaces.reading.annotation_tools import Records, annotated_table
from taskpick.spaces.reading.cells import as_cell
from taskpick.spaces.reading.decoding import File
from taskpick.spaces.reading.table import Table, Wanted, choose_part, shown

_START = re.compile(r'\s*(?:(?:```|//).*\s*)*+(\{\s*["}\']|\[\s*(?:[\[{"\]]|-?[\d.]+\s*,))')
_REMARK = ("```", "//")
# Numbers stay as written, like the cells of a delimited file.
_DECODER = json.JSONDecoder(
    parse_float=str,
    parse_int=str,
    parse_constant=lambda name: None if name == "NaN" else name,
    strict=False,
)

Values = Iterator[tuple[int, Any]]


def read_json(file: File, wanted: Wanted) -> Table | None:
    if not _START.match(file.opening) or _is_first_cell(file.opening):
        return None
    where, split = str(file.path), wanted.split
    if _is_one_value_a_line(file.opening):
        form, unit, values = "JSON Lines", "line", _line_values(file)
    else:
        document = _parse(where, re.sub(r"(?m)^(```|//).*", "", file.text()), 1)
        items, split = _items(where, document, split)
        form, unit, values = "JSON", "record", enumerate(items, 1)
    values = ((number, _as_record(value)) for number, value in values if value is not None)
    head = list(islice(values, 1))
    values = chain(head, values)

    def records() -> Records:
        for number, value in values:
            if not isinstance(value, dict):
                raise InputError(
                    f"{where}, {unit} {number}: {shown(value)} is not an object like those "
                    "before it. Mend it."
                )
            yield number, value

    if head and not isinstance(head[0][1], dict):
        rows = ((n, [*map(as_cell, v if isinstance(v, list) else [v])]) for n, v in values)
        table = Table(where, form, rows, unit=unit)
    elif head and corpora.is_bioc(head[0][1]):
        table = corpora.read_bioc(where, (record for _, record in records()), wanted)
    elif head and corpora.is_medcat(head[0][1]):
        table = corpora.read_medcat(where, (record for _, record in records()), wanted)
    else:
        table = annotated_table(where, form, unit, records(), wanted)
    table.split = split
    return table


def _is_first_cell(start: str) -> bool:
    """Whether a list opens the file only as the first cell of a tab-separated row."""
    return re.match(r"\[[^\r\n\t]*\]\t\S", start) is not None


def _as_record(value: Any) -> Any:
    """Turn spaCy's `[text, {"entities": ...}]` into a record."""
    if isinstance(value, list) and [*map(type, value)] == [str, dict]:
        return {"text": value[0], **value[1]}
    return value


def _is_one_value_a_line(start: str) -> bool:
    lines = [line.strip() for line in re.split(r"[\r\n]+", start, maxsplit=20)]
    lines = [line for line in lines if line and not line.startswith(_REMARK)]
    if len(lines) < 2:
        return False
    try:
        _DECODER.decode(lines[0].removesuffix(","))
    except (ValueError, RecursionError):
        return False
    return True


def _line_values(file: File) -> Values:
    where = str(file.path)
    for number, line in enumerate(file.lines(), 1):
        if (text := line.strip()) and not text.startswith(_REMARK):
            yield number, _parse(where, text.removesuffix(","), number)


def _parse(where: str, text: str, first_line: int) -> Any:
    try:
        value = _DECODER.decode(text)
        if text.count("[") + text.count("{") > limits.NESTING and _too_deep(value):
            raise RecursionError
    except json.JSONDecodeError as error:
        raise InputError(
            f"{where}, line {first_line + error.lineno - 1}: not valid JSON at character "
            f"{error.colno} ({error.msg}). Mend it, or export the file again."
        ) from error
    except RecursionError as error:
        raise InputError(
            f"{where}, line {first_line}: nested more than {limits.NESTING} deep, which is "
            "the limit. Give flat records."
        ) from error
    return value


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(limits.NESTING):
        contents = (each.values() if isinstance(each, dict) else each for each in level)
        level = [item for items in contents for item in items if isinstance(item, dict | list)]
    return bool(level)


def _items(where: str, document: Any, split: str | None) -> tuple[list[Any], str | None]:
    """Find a document's rows, in the layouts that programs and pandas write.

    Also returns `split`, unless it chose among the document's lists.
    """
    if isinstance(document, list):
        return document, split
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        return [document["columns"], *document["data"]], split
    values = list(document.values())
    if values and all(isinstance(value, dict) for value in values):
        if not all(key.isdigit() for key in values[0]):
            return values, split
        indexes = dict.fromkeys(chain.from_iterable(values))
        return [{name: column.get(i) for name, column in document.items()} for i in indexes], split
    tables = [key for key, value in document.items() if _is_records(value)]
    if tables and not _is_one_record(document):
        name, split = choose_part(where, "list", split, tables)
        return document[name], split
    if values and all(isinstance(value, list) for value in values):
        if len(set(map(len, values))) > 1:
            lengths = ", ".join(f"{key} {len(value)}" for key, value in document.items())
            raise InputError(f"{where}: the columns differ in length ({lengths}). Even them out.")
        if "tokens" not in document or isinstance(next(iter(document["tokens"]), []), list):
            rows = zip(*values, strict=True)
            return [dict(zip(document, row, strict=True)) for row in rows], split
    return [document], split


def _is_records(value: Any) -> bool:
    rows = filter(None, value) if isinstance(value, list) else iter(())
    return isinstance(_as_record(next(rows, None)), dict)


def _is_one_record(document: dict[str, Any]) -> bool:
    """Whether a document's lists are the annotations of its own text, and not its rows."""
    has_text = any(isinstance(document.get(key), str) for key in ("text", "context", "sentence"))
    is_task = isinstance(document.get("data"), dict | str) and "id" in document
    return has_text or is_task or corpora.is_bioc(document) or corpora.is_medcat(document)
