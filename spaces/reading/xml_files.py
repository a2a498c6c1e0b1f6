"""Reads XML, and finds the records in it."""

import io
import re
from collections import Counter
from collections.abc import Mapping
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import iterparse

from taskpick.spaces.errors import InputError
from taskpick.spaces.reading import corpora, limits, names
from taskpick.spaces.reading.decoding import File
from taskpick.spaces.reading.refusals import refuse_xml_spans
from taskpick.spaces.reading.table import Table, Wanted, records_table


def read_xml(file: File, wanted: Wanted) -> Table | None:
    if not _is_xml(file.opening):
        return None
    root = parse_xml(file)
    if root.find("document/passage/offset") is not None:
        return corpora.read_bioc(str(file.path), [corpora.bioc_record(root)], wanted)
    elements = _xml_records(root)
    refuse_xml_spans(file, root, elements)
    parents = {child: parent for parent in root.iter() if parent is not root for child in parent}
    records = ({**_fields(each), **_enclosing_ids(each, parents)} for each in elements)
    return records_table(str(file.path), "XML", enumerate(records, 1), "record")


def _enclosing_ids(element: Element, parents: Mapping[Element, Element]) -> dict[str, str]:
    """Collect the ids of the elements around a record, such as its document or patient."""
    if (parent := parents.get(element)) is None:
        return {}
    own = {_local(key): value for key, value in parent.attrib.items()}
    found = {f"{_local(parent.tag)}.{key}": own[key] for key in own if names.is_id(key)}
    return found | _enclosing_ids(parent, parents)


def _is_xml(start: str) -> bool:
    """Whether this is XML. A table's first cell may hold markup too, but no tag then follows."""
    text = start.lstrip()
    if text.startswith(("<?xml", "<!DOCTYPE", "<!--")):
        return True
    opens = re.match(r"<[^\W\d][^<>]*>\s*<", text)
    return bool(opens and re.search(r"(/>|</[\w:.-]+>)\s*</?\w", text))


def parse_xml(file: File) -> Element:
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


def _xml_records(root: Element) -> list[Element]:
    """Find the commonest element at the first level that is not just a wrapper of others."""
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
