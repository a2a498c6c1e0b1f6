"""Reads `.txt` files as whole notes, character for character, so that offsets point into them."""

from collections.abc import Collection
from pathlib import Path

from taskpick.spaces.errors import InputError
from taskpick.spaces.reading import names
from taskpick.spaces.reading.decoding import File
from taskpick.spaces.reading.formats import open_file
from taskpick.spaces.reading.reshape import tidy
from taskpick.spaces.reading.table import Table, Wanted

FILE, FOLDER = "file", "folder"


def note_files(path: Path, wanted: Wanted, expected: Collection[str]) -> Table | None:
    """Give a row for each note at a path, or `None` if it holds a table, words or annotations.

    `expected` holds names that a table's header may have.
    """
    root = path if path.is_dir() else path.parent
    found = sorted(path.rglob("*")) if path.is_dir() else [path]
    notes = [each for each in found if _is_note(each.relative_to(root)) and each.is_file()]
    if not notes or _is_table(File(notes[0]), wanted, expected):
        return None
    if wanted.needs("words") and notes[0].with_suffix(".ann").exists():
        return None
    # Where notes lie in subfolders, each of those is likely to be a patient's.
    nested = any(each.parent != root for each in notes)
    places = ((each, each.relative_to(root)) for each in notes)
    rows = (
        [name.as_posix(), *[name.parts[0]] * nested, File(each).text()] for each, name in places
    )
    header = (FILE, *[FOLDER] * nested, "text")
    table = Table(str(path), "notes", enumerate(rows, 1), header, FILE, text_names=("text",))
    if others := sum(each.is_file() for each in found) - len(notes):
        table.notes.append(f"Files left out, since they are not .txt notes: {others:,}.")
    return table


def _is_note(name: Path) -> bool:
    hidden = any(part.startswith((".", "__MACOSX", "~$")) for part in name.parts)
    return name.name.lower().endswith((".txt", ".txt.gz")) and not hidden


def _is_table(file: File, wanted: Wanted, expected: Collection[str]) -> bool:
    try:
        table = tidy(open_file(file, wanted), wanted, expected, wary=True)
    except InputError:
        return False
    header = table.names or ()
    named = any(name in expected or names.is_text(name) for name in header)
    # A note may well begin with a line such as `NOTE`.
    return bool(table.text_names) or (named and len(header) > 1)
