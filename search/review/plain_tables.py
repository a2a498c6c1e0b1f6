"""Tables for the terminal, whose cells are only ever text."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.table import Table
from rich.text import Text

from taskpick.search.cli.terminal import printable


def plain_table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """A title that starts with `>` sets its column to the right, and keeps its cells whole."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for title in titles:
        right = title.startswith(">")
        heading = Text(printable(title.removeprefix(">")))
        table.add_column(
            heading, justify="right" if right else "left", overflow="fold", no_wrap=right
        )
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    return table
