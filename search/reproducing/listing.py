"""Every row that can be reproduced, with what was published for it."""

from collections.abc import Iterator, Sequence
from typing import Any

from taskpick.spaces.papers.paper import PAPERS, load_paper


def listed_rows() -> list[dict[str, Any]]:
    """`published` is the test set's figure where a row has several, and `figures` has them all."""
    return [
        {
            "name": paper.full_name(name),
            "paper": paper.title,
            "published": row.published.get("test") or next(iter(row.published.values())),
            "figures": row.published,
            "members": row.members,
            "about": row.about,
        }
        for paper in map(load_paper, PAPERS)
        for name, row in paper.rows.items()
    ]


def list_lines() -> Iterator[str]:
    rows = [
        [
            row["name"],
            ", ".join(f"{part} {figure:.4f}" for part, figure in row["figures"].items()),
            ", ".join(row["members"]) + (f" ({row['about']})" if row["about"] else ""),
        ]
        for row in listed_rows()
    ]
    yield from aligned([["name", "published Pearson, on n2c2", "members"], *rows])
    yield "\nThe start of a name, such as mahajan or yang/table3, stands for all its rows."


def aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Columns that stay on one line in any terminal, so that names can be copied."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()
