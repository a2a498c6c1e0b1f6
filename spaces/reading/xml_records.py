"""XML with one element a row, whose attributes and children are its cells."""

import io
import re
from collections import Counter
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import iterparse

from taskpick.spaces.errors import InputError
from taskpick.spaces.reading import limits
from taskpick.spaces.reading.decoding import File
from taskpick.spaces.reading.table import Table, records_table


def is_xml(start: str) -> bool:
    """A table's first cell may hold markup too, but then no tag follows a closed one."""
    text = start.lstrip()
    if text.startswith(("<?xml", "<!DOCTYPE", "<!--")):
        return True
    opens = re.match(r"<[^\W\d][^<>]*>\s*<", text)
    return bool(opens and re.search(r"(/>|</[\w:.-]+>)\s*</?\w", text))


def read_xml(file: File) -> Table:
    records = ((n, _fields(element)) for n, element in enumerate(_records(_parse(file)), 1))
    return records_table(str(file.path), "XML", records, "record")


def _parse(file: File) -> Element:
    depth = 0
    try:
        events = iterparse(io.StringIO(file.text().lstrip()), ("start", "end"))
        for event, _ in events:
            depth += 1 if event == "start" else -1
            if depth > limits.NESTING:
                raise InputError(
                    f"{file.path}: nested more than {limits.NESTING} deep, which is the limit. "
                    "Give one flat element a row."
                )
    except DefusedXmlException as error:
        raise InputError(
            f"{file.path}: declares XML entities, which are never expanded. "
            "Write their text out and remove the declarations."
        ) from error
    except ParseError as error:
        raise InputError(
            f"{file.path}, line {error.position[0]}: not well-formed XML "
            f"({str(error).partition(':')[0]}). Close each tag, and write & as &amp; and < as &lt;."
        ) from error
    root: Element = events.root
    return root


def _records(root: Element) -> list[Element]:
    """The commonest element at the first level that is not just a wrapper of others."""
    level = [root]
    while True:
        children = [child for element in level for child in element]
        tags = Counter(child.tag for child in children if len(child) or child.attrib)
        if not tags:
            return level
        tag = tags.most_common(1)[0][0]
        deeper = [child for child in children if child.tag == tag]
        has_fields = any(len(element) and not (element.text or "").strip() for element in deeper)
        if len(level) > 1 and not (has_fields and len(deeper) > 0.9 * len(children)):
            return level
        level = deeper


def _fields(record: Element) -> dict[str, str]:
    fields = {_local(name): value for name, value in record.attrib.items()}
    if (record.text or "").strip():
        return {**fields, "text": "".join(record.itertext())}
    counts = Counter(child.tag for child in record)
    seen: Counter[str] = Counter()
    for child in record:
        seen[child.tag] += 1
        name = _local(child.tag) + (str(seen[child.tag]) if counts[child.tag] > 1 else "")
        fields[name] = "".join(child.itertext())
        fields.update({f"{name}.{_local(key)}": value for key, value in child.attrib.items()})
    return fields


def _local(name: str) -> str:
    return name.rpartition("}")[2]
