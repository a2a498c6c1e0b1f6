"""Writes a made source in a form that a spec can name."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path

from taskpick.spaces.errors import InputError
from taskpick.spaces.examples import Examples
from taskpick.spaces.files import write_atomically
from taskpick.spaces.kinds import Kind


def require_new(path: Path) -> None:
    if path.exists():
        raise InputError(f"{path} exists already. Give a new file as --out.")


def write_source(source: Examples, path: Path) -> str:
    """Returns a sentence on what was written."""
    write_atomically(path, _FORMS[source.kind](source))
    counts = Counter(
        name.removeprefix("B-")
        for label in source.gold
        for name in ([label] if isinstance(label, str) else label)
        if isinstance(label, str) or name.startswith("B-")
    )
    found = ", ".join(f"{name} {count:,}" for name, count in counts.most_common())
    return f"{path}: {len(source):,} sentences with automatic labels ({found})."


def _conll(source: Examples) -> str:
    return "\n".join(
        "".join(f"{word}\t{tag}\n" for word, tag in zip(words, tags, strict=True))
        for words, tags in zip(source.texts, source.gold, strict=True)
    )


def _tsv(source: Examples) -> str:
    def cell(text: str) -> str:
        # A space first keeps a spreadsheet from taking it for a formula, and readers strip it.
        one_line = " ".join(text.split())
        return " " + one_line if one_line.startswith(tuple('=+-@"')) else one_line

    rows = zip(source.texts, source.gold, strict=True)
    return "text\tlabel\n" + "".join(f"{cell(text)}\t{cell(label)}\n" for (text,), label in rows)


_FORMS: dict[Kind, Callable[[Examples], str]] = {"tagging": _conll, "text_class": _tsv}
