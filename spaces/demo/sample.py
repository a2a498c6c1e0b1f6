"""Writes the synthetic data sets and their spec."""

import csv
import io
from collections.abc import Callable, Sequence
from importlib import resources
from pathlib import Path
from random import Random

from taskpick.spaces.demo.sentences import pair, sentence, similarity
from taskpick.spaces.files import write_atomically

Row = Sequence[str | float]


def write_sample(folder: Path) -> Path:
    """Write the same files every time, and return the spec's path."""
    scored, classed = ("sentence1", "sentence2", "score"), ("sentence1", "sentence2", "label")
    tables: dict[str, tuple[Row, Callable[[Random], Row], int]] = {
        "train": (scored, _scored_pair, 150),
        "test": (scored, _scored_pair, 300),
        "similar_orders": (scored, _scored_pair, 1500),
        "miscoded_orders": (scored, _miscoded_pair, 1500),
        "same_dose": (classed, _dose_pair, 600),
        "note_style": (("text", "label"), _style, 600),
    }
    for name, (header, make_row, rows) in tables.items():
        random, buffer = Random(name), io.StringIO()
        csv.writer(buffer).writerows([header, *(make_row(random) for _ in range(rows))])
        write_atomically(folder / f"{name}.csv", buffer.getvalue())
    random = Random("order_parts")
    write_atomically(folder / "order_parts.conll", "\n".join(_tagged(random) for _ in range(600)))
    spec = resources.files(__package__).joinpath("spec.yaml").read_bytes()
    write_atomically(folder / "spec.yaml", spec)
    return folder / "spec.yaml"


def _scored_pair(random: Random) -> Row:
    first, second = pair(random)
    return first.text, second.text, similarity(first, second, random)


def _miscoded_pair(random: Random) -> Row:
    """The scale runs backwards, as when a distance is filed as a similarity."""
    first, second = pair(random)
    return first.text, second.text, round(5 - similarity(first, second, random), 2)


def _dose_pair(random: Random) -> Row:
    first, second = pair(random)
    same = first.meaning["dose"] == second.meaning["dose"]
    return first.text, second.text, "same" if same else "different"


def _style(random: Random) -> Row:
    drawn = sentence(random)
    return drawn.text, "narrative" if drawn.words[0] in ("patient", "continue") else "order"


def _tagged(random: Random) -> str:
    drawn = sentence(random)
    return "".join(f"{word}\t{tag}\n" for word, tag in zip(drawn.words, drawn.tags, strict=True))
