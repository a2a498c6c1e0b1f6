"""JSON and JSON Lines: records, rows or columns, and texts with spans given by offsets."""

import json
import re
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from typing import Any

from taskpick.spaces.errors import InputError
from taskpick.spaces.reading import limits
from taskpick.spaces.reading.decoding import File
from taskpick.spaces.reading.offsets import has_spans, tagged_record
from taskpick.spaces.reading.table import (
    SAMPLE_ROWS,
    Table,
    as_cell,
    choose_split,
    records_table,
    shown,
)

_START = re.compile(r'\s*(?:(?:```|//).*\s*)*+(\{\s*["}\']|\[\s*(?:[\[{"\]]|-?[\d.]+\s*,))')
_REMARK = ("```", "//")
# Numbers stay as written, like the cells of a delimited file.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str, strict=False)

Values = Iterator[tuple[int, Any]]


def is_json(start: str) -> bool:
    return _START.match(start) is not None


def read_json(file: File, start: str, split: str | None) -> Table:
    where = str(file.path)
    if _is_one_value_a_line(start):
        form, unit, values = "JSON Lines", "line", _line_values(file)
    else:
        text = re.sub(r"(?m)^(```|//).*", "", file.text())
        document = _parse(where, text, 1)
        form, unit, values = "JSON", "record", enumerate(_items(where, document, split), 1)
    head = list(islice(values, SAMPLE_ROWS))
    values = chain(head, values)
    if head and not isinstance(head[0][1], dict):
        rows = ((n, [*map(as_cell, v if isinstance(v, list) else [v])]) for n, v in values)
        return Table(where, form, rows, unit=unit)
    convert = tagged_record if has_spans([value for _, value in head]) else _flattened

    def records() -> Iterator[tuple[int, Mapping[str, Any]]]:
        for number, value in values:
            try:
                if not isinstance(value, dict):
                    raise ValueError(f"{shown(value)} is not an object like those before it")
                yield number, convert(value)
            except (ValueError, TypeError) as error:
                raise InputError(f"{where}, {unit} {number}: {error}. Mend it.") from error

    return records_table(where, form, records(), unit)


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


def _items(where: str, document: Any, split: str | None) -> list[Any]:
    """The rows of a document, in the layouts that programs and pandas write."""
    if isinstance(document, list):
        return document
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        return [document["columns"], *document["data"]]
    values = list(document.values())
    if values and all(isinstance(value, dict) for value in values):
        if not all(key.isdigit() for key in values[0]):
            return values
        indexes = dict.fromkeys(chain.from_iterable(values))
        return [{name: column.get(i) for name, column in document.items()} for i in indexes]
    tables = [key for key, value in document.items() if _is_records(value)]
    if tables and not has_spans([document]):
        return list(document[choose_split(where, "list", split, tables)])
    if values and all(isinstance(value, list) for value in values):
        if len(set(map(len, values))) > 1:
            lengths = ", ".join(f"{key} {len(value)}" for key, value in document.items())
            raise InputError(f"{where}: the columns differ in length ({lengths}). Even them out.")
        if "tokens" not in document or isinstance(next(iter(document["tokens"]), []), list):
            return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    return [document]


def _is_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _flattened(record: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for key, value in record.items():
        if isinstance(value, dict):
            flat.update(_flattened(value, f"{prefix}{key}."))
        else:
            flat[prefix + key] = value
    return flat
