"""brat: each `.txt` beside an `.ann` that gives spans by their offsets."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from taskpick.spaces.errors import InputError
from taskpick.spaces.reading.cells import find_words
from taskpick.spaces.reading.decoding import File
from taskpick.spaces.reading.table import Row, Table, shown
from taskpick.spaces.reading.tags import Span, tag_words

_SPAN = re.compile(r"T\S*\t(\S+) (\d+ \d+(?:;\d+ \d+)*)\t(.*)")
_SENTENCE_END = re.compile(r"\n\s*\n|\n(?![a-z(])|(?<=[.!?])\s+(?=[A-Z])")


def annotation_files(path: Path) -> list[Path]:
    """The `.ann` files that a folder, or either file of a pair, stands for."""
    if path.is_dir():
        return sorted(file for file in path.rglob("[!.]*") if _plain_suffix(file) == ".ann")
    if _plain_suffix(path) == ".ann":
        return [path]
    beside = _beside(path, ".ann") if _plain_suffix(path) == ".txt" else None
    return [beside] if beside else []


def read_brat(where: Path, files: Sequence[Path]) -> Table:
    def rows() -> Iterator[Row]:
        sentences = (cells for file in files for cells in _sentences(file))
        yield from enumerate(sentences, 1)

    return Table(str(where), "brat", rows(), ("tokens", "tags", "document"), "sentence")


def _plain_suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _beside(path: Path, suffix: str) -> Path | None:
    plain = path.with_suffix("") if path.suffix.lower() == ".gz" else path
    options = (plain.with_suffix(ending) for ending in (suffix, suffix.upper(), f"{suffix}.gz"))
    return next((option for option in options if option.is_file()), None)


def _sentences(annotations: Path) -> Iterator[list[object]]:
    note = _beside(annotations, ".txt")
    if note is None:
        raise InputError(f"{annotations}: its text is missing. Put the .txt file beside it.")
    text, spans = _aligned(File(note).text(), annotations)
    words = find_words(text)
    tags = tag_words(words, spans)
    ends = {match.end() for match in _SENTENCE_END.finditer(text)}
    starts = [
        position
        for position, word in enumerate(words)
        if position == 0
        or (not tags[position].startswith("I-") and _follows_end(words, position, ends))
    ]
    for first, last in zip(starts, [*starts[1:], len(words)], strict=False):
        yield [[word[0] for word in words[first:last]], tags[first:last], note.name]


def _follows_end(words: Sequence[re.Match[str]], position: int, ends: set[int]) -> bool:
    return not ends.isdisjoint(range(words[position - 1].end(), words[position].start() + 1))


def _aligned(text: str, annotations: Path) -> tuple[str, list[Span]]:
    """Tools disagree on whether a Windows line end counts once or twice, so try each."""
    plain = text.replace("\r\n", "\n")
    errors = []
    for version in dict.fromkeys([text, plain, plain.replace("\n", "\r\n")]):
        try:
            return version, list(_spans(version, annotations))
        except InputError as error:
            errors.append(error)
    raise errors[0]


def _spans(text: str, annotations: Path) -> Iterator[Span]:
    for number, line in enumerate(File(annotations).lines(), 1):
        if not re.match(r"T\d", line):
            continue
        match = _SPAN.match(line)
        if match is None:
            raise InputError(
                f"{annotations}, line {number}: {shown(line.strip())} is not a span. "
                "Write it as T1<TAB>Type start end<TAB>text."
            )
        parts = [(int(a), int(b)) for a, b in map(str.split, match[2].split(";"))]
        found = " ".join(text[start:end] for start, end in parts)
        if "".join(found.split()) != "".join(match[3].split()):
            raise InputError(
                f"{annotations}, line {number}: the offsets give {shown(found)}, not "
                f"{shown(match[3])}. Use the .txt file as it was when it was annotated."
            )
        joined = [parts[0]]
        for start, end in parts[1:]:
            # brat breaks a span at a line end; only a real gap makes two.
            if start >= joined[-1][1] and not text[joined[-1][1] : start].strip():
                start = joined.pop()[0]
            joined.append((start, end))
        yield from (Span(start, end, match[1]) for start, end in joined)
