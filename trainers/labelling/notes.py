"""Reads unlabelled notes from text files or tables, and splits them into sentences."""

import random
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from taskpick.spaces.errors import InputError
from taskpick.spaces.reading.decoding import File
from taskpick.spaces.reading.inputs import stream_texts
from taskpick.spaces.reading.words import sentence_spans

_FEWEST_WORDS = 2


def read_notes(paths: Sequence[Path], column: str | None, most: int | None) -> Iterator[str]:
    """A `.txt` file is one note, and any other file is a table with a note in each row."""
    files = [file for path in paths for file in _files(path)]
    notes = (note for file in files for note in _notes_in(file, column) if note.strip())
    return notes if most is None else _sample(notes, most)


def sentences(notes: Iterable[str]) -> Iterator[str]:
    """Each distinct sentence, on one line. Notes are copied forward, so many recur."""
    seen = set()
    for note in notes:
        for start, end in sentence_spans(note):
            words = note[start:end].split()
            if len(words) >= _FEWEST_WORDS and (sentence := " ".join(words)) not in seen:
                seen.add(sentence)
                yield sentence


def _files(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    if found := sorted(file for file in path.rglob("*") if _is_text(file) and file.is_file()):
        return found
    problem = "holds no .txt file" if path.is_dir() else "does not exist"
    raise InputError(f"{path} {problem}. Name text files, a folder of them, or a table.")


def _is_text(file: Path) -> bool:
    return file.name.lower().endswith((".txt", ".txt.gz"))


def _notes_in(file: Path, column: str | None) -> Iterator[str]:
    if _is_text(file) and column is None:
        yield File(file).text().removeprefix("\ufeff")
        return
    text = None if column is None else [int(column) if column.isdecimal() else column]
    yield from (row[0] for row in stream_texts(file, "text_class", text))


def _sample(notes: Iterator[str], count: int) -> Iterator[str]:
    """A reservoir, because a hospital's notes need not fit in memory."""
    draw, kept = random.Random(0), list(islice(notes, count))
    for seen, note in enumerate(notes, count + 1):
        if (place := draw.randrange(seen)) < count:
            kept[place] = note
    yield from kept
