"""Reads WebAnno TSV 3, which INCEpTION writes too: a token a line, a column for each feature."""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from taskpick.spaces.errors import InputError
from taskpick.spaces.reading.decoding import File
from taskpick.spaces.reading.spans import Document, Span
from taskpick.spaces.reading.table import shown

SIGNATURE = re.compile(r'\s*(```.*\s*)?"?#FORMAT=WebAnno TSV 3')

_TOKEN = re.compile(r"(\d+)-\d+(\.\d+)?\t(\d+)-\d+\t([^\t]+)\t?(.*)")
_STACKED = re.compile(r"((?:\\.|[^|\[\\])+)(?:\[(\d+)\])?")
_ESCAPED = re.compile(r"\\(.)")
_GRAMMAR = re.compile(r"\.api\.(lexmorph|segmentation|syntax|metadata|transform)\.")
_TYPE_FEATURE = re.compile(r"value|label|type|tag|kind|class|category", re.IGNORECASE)


class _Layer(NamedTuple):
    name: str
    feature: str
    """The one that gives a span's type."""
    column: int


def webanno_document(file: File, notes: list[str]) -> Document:
    layers = list(_span_layers(file))
    if len(layers) > 1:
        layers = [layer for layer in layers if not _GRAMMAR.search(layer.name)]
    layers = [layer._replace(name=layer.name.rpartition(".")[2]) for layer in layers]
    if any(line.startswith("#T_SP=") and line.count("|") > 1 for line in file.head):
        used = ", ".join(f"{layer.name}.{layer.feature}" for layer in layers if layer.feature)
        notes.append(f"A span's type is taken from {used}. Other features are left out.")
    sentences: dict[str, list[tuple[str, re.Match[str]]]] = {}
    for number, line in enumerate(file.lines(), 1):
        where = f"{file.path}, line {number}"
        if token := _TOKEN.match(line):
            sentences.setdefault(token[1], []).append((where, token))
        elif line.strip() and not line.lstrip(' "').startswith(("#", "```")):
            raise InputError(f"{where}: {shown(line.strip())} is not a token. Export it again.")
    passages, spans, offset = [], [], 0
    for tokens in sentences.values():
        text, own = _sentence(tokens, layers)
        passages.append((offset, text))
        spans += [span.moved(offset, offset) for span in own]
        offset += len(text)
    # A project's export has a folder for each document, and in it a file for each annotator.
    in_project = file.path.parent.parent.name in ("annotation", "curation")
    return Document((file.path.parent if in_project else file.path).name, passages, spans, True)


def _span_layers(file: File) -> Iterator[_Layer]:
    column = 0
    for line in takewhile(lambda line: not _TOKEN.match(line), file.head):
        if line.startswith("#T_SP="):
            name, *features = filter(None, line.strip().removeprefix("#T_SP=").split("|"))
            # A slot takes two columns: its role, and its target's type, which has dots.
            plain = [each for each in features if "." not in each and each != "identifier"]
            feature = next(filter(_TYPE_FEATURE.search, plain), next(iter(plain), ""))
            yield _Layer(name, feature, column + (features.index(feature) if feature else 0))
            column += max(1, len(features))


def _sentence(
    tokens: Sequence[tuple[str, re.Match[str]]], layers: Sequence[_Layer]
) -> tuple[str, list[Span]]:
    """Join a sentence's tokens with spaces, and place its spans in that text."""
    text, word_at, word_offset = "", 0, 0
    spans: dict[tuple[int, str], Span] = {}
    for where, token in tokens:
        _, part, offset, written, rest = token.groups()
        word, cells = _unescaped(written), rest.split("\t")
        if part:
            # Offsets count UTF-16 units, of which a character may take two.
            before = text[word_at:].encode("utf-16-le")[: 2 * (int(offset) - word_offset)]
            start = word_at + len(before.decode("utf-16-le", "surrogatepass"))
        else:
            start, word_at, word_offset = len(text), len(text), int(offset)
            text += f"{word} "
        for layer in layers:
            if layer.column >= len(cells) or not cells[layer.column]:
                raise InputError(f"{where}: the column of {layer.name} is missing. Export again.")
            for value, number in _STACKED.findall(cells[layer.column].strip()):
                if value != "_":
                    nameless = value in ("*", "true", "false") or not layer.feature
                    key, pieces = (layer.column, number or where), [(start, start + len(word))]
                    if key in spans:
                        pieces += spans[key].pieces
                    whole = min(a for a, _ in pieces), max(b for _, b in pieces)
                    spans[key] = Span(layer.name if nameless else _unescaped(value), [whole], where)
    return text, list(spans.values())


def _unescaped(text: str) -> str:
    return _ESCAPED.sub(lambda match: " " if match[1] in "tnr" else match[1], text)
