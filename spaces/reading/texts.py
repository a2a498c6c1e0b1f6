"""Takes the texts from each row, without ever reading one from the wrong column."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from taskpick.spaces.examples import Texts
from taskpick.spaces.kinds import Shape
from taskpick.spaces.reading import limits
from taskpick.spaces.reading.cells import clean, means_no_number, number
from taskpick.spaces.reading.profile import Profile, halves, items
from taskpick.spaces.reading.table import Cells, Table, shown
from taskpick.spaces.reading.words import split_words

_TOTALS = re.compile(r"(grand |sub)?(totals?|sum|mean|average|count)\W*", re.IGNORECASE)


def is_totals(texts: Texts) -> bool:
    """Whether a row of pairs sums up those above it."""
    return not all(texts) and _TOTALS.fullmatch("".join(texts)) is not None


def join_texts(parts: Iterable[str]) -> str:
    """Make one text of several columns, such as a title and an abstract: a paragraph each."""
    return "\n\n".join(filter(None, map(clean, parts)))


def text_rows(
    table: Table, width: int, texts: Sequence[Profile], label: Sequence[Profile], shape: Shape
) -> Iterator[tuple[int, Texts, Cells]]:
    """Yield each row's number, its texts, and its cells, of which there are `width` at least."""
    positions = [column.position for column in texts]
    last = label[-1] if label and label[-1].position > max(positions) else None
    mark = texts[0].pair_mark if shape == "pair" and len(texts) == 1 else None
    wide = 0
    for row, cells in table.rows:
        if len(cells) < width:
            cut_short = len(cells) <= max(positions)
            cells = [*cells, *[""] * (width - len(cells))]
            # If a text is missing from the end, what stands in the label's place may be a text.
            for column in label if cut_short else ():
                cells[column.position] = ""
        elif len(cells) > width and any(str(cell).strip() for cell in cells[width:]):
            if not _extras_are_harmless(table, cells, width, last):
                raise table.error(
                    row,
                    f"there are {len(cells)} cells where {width} are expected, the last being "
                    f"{shown(cells[-1])}. Put quotes around any cell that holds the delimiter.",
                )
            wide += 1
        chosen = [cells[position] for position in positions]
        for cell in chosen:
            if len(cell) > limits.CELL_CHARACTERS:
                raise table.error(
                    row,
                    f"a text is longer than {limits.CELL_CHARACTERS:,} characters, which is the "
                    "limit. Shorten it, or look for a quote that is not closed.",
                )
        if mark is not None and len(chosen := list(halves(chosen[0], mark))) != 2:
            if any(chosen):
                problem = f"{shown(cells[positions[0]])} holds {len(chosen)} texts"
                raise table.error(row, f"{problem} where other rows hold two. Mend it.")
            chosen = ["", ""]
        if shape == "words":
            tags = cells[label[0].position] if label else ()
            yield row, _words(chosen[0], tags), cells
        elif shape == "text" and len(chosen) > 1:
            yield row, (join_texts(map(_text, chosen)),), cells
        else:
            yield row, tuple(map(_text, chosen)), cells
    if wide:
        table.notes.append(f"Rows with further cells, which are left out: {wide:,}.")


def _text(cell: Any) -> str:
    return clean(cell if isinstance(cell, str) else " ".join(cell))


def _words(cell: Any, tags: Any) -> Texts:
    if isinstance(cell, str):
        # Where the tags count the words between spaces, punctuation stays with its word.
        if len(spaced := clean(cell).split()) == len(items(tags)):
            return tuple(spaced)
        return tuple(word.text for word in split_words(clean(cell)))
    return tuple(clean(word) or word for word in cell)


def _extras_are_harmless(table: Table, cells: Cells, width: int, label: Profile | None) -> bool:
    """Whether a long row has remarks at its end, rather than a delimiter inside a cell."""
    if label is None:
        return table.delimiter in ("\t", None)
    cell = str(cells[label.position]).strip()
    if number(cells[width]) is not None and table.delimiter == ",":
        return False
    if not cell or number(cell) is not None or means_no_number(cell):
        return number(cells[width]) is None or cell != ""
    return not label.numbers and label.values.count(cell) > 1
