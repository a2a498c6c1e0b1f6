"""Reads whole documents whose spans stand apart from their text: brat, PubTator and BioC."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from taskpick.spaces.errors import InputError
from taskpick.spaces.reading.decoding import File
from taskpick.spaces.reading.table import Table, Wanted, shown
from taskpick.spaces.reading.tags import Span, tag_sentences

_BRAT_SPAN = re.compile(r"T\S*\t(\S+) (\d+ \d+(?:;\d+ \d+)*)\t(.*)")
_PUBTATOR_TEXT = re.compile(r"([^\s|]+)\|([a-z]\w*)\|(.*)")
_PUBTATOR_SPAN = re.compile(r"([^\s|]+)\t(\d+)\t(\d+)\t([^\t]*)\t([^\t]+)")

Passage = tuple[int, str]
"""A text, after its offset in its document."""
Document = tuple[str, Sequence[Passage], Sequence[Span]]
"""A name, passages in order, and spans by their offsets in the document."""


def _sentence_table(where: str, form: str, documents: Iterable[Document]) -> Table:
    def sentences() -> Iterator[list[Any]]:
        for name, passages, spans in documents:
            offsets = [offset for offset, _ in passages]
            within: list[list[Span]] = [[] for _ in passages]
            for span in spans if passages else ():
                at = max(0, bisect_right(offsets, span.pieces[0][0]) - 1)
                pieces = [(start - offsets[at], end - offsets[at]) for start, end in span.pieces]
                within[at].append(span._replace(pieces=pieces))
            for (_, text), own in zip(passages, within, strict=True):
                yield from ([*tagged, name] for tagged in tag_sentences(text, own))

    return Table(where, form, enumerate(sentences(), 1), ("tokens", "tags", "document"), "sentence")


def plain_name(path: Path) -> Path:
    """Give a path with its ending in lower case, and without .gz."""
    plain = path.with_suffix("") if path.suffix.lower() == ".gz" else path
    return plain.with_suffix(plain.suffix.lower())


def read_brat(where: Path, files: Sequence[File]) -> Table | None:
    """Read each `.ann` among `files` with the `.txt` of the same name."""
    by_name = {plain_name(file.path): file for file in files}
    annotated = [file for name, file in by_name.items() if name.suffix == ".ann"]

    def document(annotations: File) -> Document:
        note = by_name.get(plain_name(annotations.path).with_suffix(".txt"))
        if note is None:
            raise InputError(f"{annotations.path}: its text is missing. Put the .txt beside it.")
        return note.path.name, [(0, note.text())], list(_brat_spans(annotations))

    return _sentence_table(str(where), "brat", map(document, annotated)) if annotated else None


def _brat_spans(file: File) -> Iterator[Span]:
    for number, line in enumerate(file.lines(), 1):
        where = f"{file.path}, line {number}"
        if match := _BRAT_SPAN.match(line):
            pieces = [(int(a), int(b)) for a, b in map(str.split, match[2].split(";"))]
            yield Span(match[1], pieces, where, match[3])
        elif re.match(r"T\d", line):
            raise InputError(
                f"{where}: {shown(line.strip())} is not a span. "
                "Write it as T1<TAB>Type start end<TAB>text."
            )


def read_pubtator(file: File, wanted: Wanted) -> Table | None:
    first = _PUBTATOR_TEXT.match(file.opening.lstrip())
    if not first or first[2] != "t":
        return None
    if not re.search(rf"[\r\n]{re.escape(first[1])}(\|a\||\t\d+\t)", file.opening):
        return None
    return _sentence_table(str(file.path), "PubTator", _pubtator_documents(file))


def _pubtator_documents(file: File) -> Iterator[Document]:
    """Offsets run through the title, one space and the abstract. Relations are passed over."""
    name, offset = "", 0
    passages: list[Passage] = []
    spans: list[Span] = []
    for number, line in enumerate(file.lines(), 1):
        where = f"{file.path}, line {number}"
        if text := _PUBTATOR_TEXT.match(line):
            if text[1] != name or text[2] == "t":
                yield name, passages, spans
                name, offset, passages, spans = text[1], 0, [], []
            passages.append((offset, text[3]))
            offset += len(text[3]) + 1
        elif (span := _PUBTATOR_SPAN.match(line.rstrip())) and span[1] == name:
            spans.append(Span(span[5], [(int(span[2]), int(span[3]))], where, span[4]))
        elif line.strip() and not re.match(rf"{re.escape(name)}\t\D", line):
            raise InputError(
                f"{where}: {shown(line.strip())} is not a text, a span or a relation of document "
                f"{name}. Write a span as id, start, end, text and type, with tabs between."
            )
    yield name, passages, spans


def is_bioc(record: Any) -> bool:
    """Whether a record is a BioC collection or document."""
    if not isinstance(record, dict):
        return False
    first = next(iter(_listed(record, "documents")), record)
    return isinstance(first, dict) and any(
        isinstance(passage, dict) and "offset" in passage for passage in _listed(first, "passages")
    )


def read_bioc(where: str, records: Iterable[Mapping[str, Any]]) -> Table:
    def documents() -> Iterator[Document]:
        try:
            for record in records:
                yield from (_bioc_document(where, d) for d in record.get("documents", [record]))
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            if isinstance(error, InputError):
                raise
            raise InputError(
                f"{where}: this BioC is not whole ({error!r}). Export it again."
            ) from error

    return _sentence_table(where, "BioC", documents())


def _bioc_document(where: str, document: Mapping[str, Any]) -> Document:
    name, passages = str(document.get("id")), _listed(document, "passages")
    sentences = [each for passage in passages for each in _listed(passage, "sentences")]
    texts = [
        (int(part["offset"]), part["text"])
        for passage in passages
        for part in ([passage] if passage.get("text") else _listed(passage, "sentences"))
        if part.get("text")
    ]
    spans = [
        Span(
            str((note.get("infons") or {}).get("type") or "span"),
            [(int(at["offset"]), int(at["offset"]) + int(at["length"])) for at in locations],
            f"{where}, document {name}",
            # Corpora spell the text of a span with gaps in several ways.
            note.get("text") if len(locations) == 1 else None,
        )
        for holder in (document, *passages, *sentences)
        for note in _listed(holder, "annotations")
        if (locations := _listed(note, "locations"))
    ]
    return name, sorted(texts), spans


def _listed(record: Mapping[str, Any], key: str) -> list[Any]:
    value = record.get(key)
    return value if isinstance(value, list) else []


def bioc_record(element: Element) -> dict[str, Any]:
    """Give BioC's XML the layout of its JSON."""
    record: dict[str, Any] = {**element.attrib, "infons": {}}
    for child in element:
        if child.tag == "infon":
            record["infons"][child.get("key")] = child.text
        elif child.tag in ("document", "passage", "sentence", "annotation", "location"):
            record.setdefault(f"{child.tag}s", []).append(bioc_record(child))
        else:
            record[child.tag] = child.text
    return record
