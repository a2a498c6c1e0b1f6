"""The trials in order of score, as rows for CSV and JSON and as a table for the terminal."""

from collections.abc import Sequence
from typing import Any

from rich import box
from rich.table import Table

from taskpick.search.cli.terminal import printable
from taskpick.search.runs.records import TrialRecord
from taskpick.search.runs.tables import csv_text
from taskpick.spaces.spec.model import Spec


def ranked(records: Sequence[TrialRecord]) -> list[TrialRecord]:
    """Complete trials, best first, and then the rest in their order."""
    return sorted(records, key=lambda r: (r.score is None, -(r.score or 0), r.number))


def leaderboard_rows(records: Sequence[TrialRecord], spec: Spec) -> list[dict[str, Any]]:
    return [
        {
            "trial": record.number,
            "stage": record.stage,
            "status": record.status,
            "validation": record.score,
            "encoder": record.recipe.encoder,
            "mode": record.recipe.mode,
            "sources": list(record.recipe.sources),
            **{name: getattr(record.recipe.training, name) for name in spec.ranges},
            "seed": record.seed,
            "seconds": round(record.seconds, 1),
            "name": record.name,
            "reason": record.reason,
        }
        for record in ranked(records)
    ]


def leaderboard_csv(records: Sequence[TrialRecord], spec: Spec) -> str:
    rows = [row | {"sources": "+".join(row["sources"])} for row in leaderboard_rows(records, spec)]
    return csv_text([*rows[0]] if rows else [], (row.values() for row in rows))


def leaderboard_table(records: Sequence[TrialRecord], spec: Spec, top: int | None = None) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for title in ("trial", "score"):
        table.add_column(title, justify="right")
    for title in ("stage", "encoder", "sources", *spec.ranges):
        table.add_column(title, overflow="fold")
    table.add_column("time", justify="right")
    for record in ranked(records)[:top]:
        settings = (getattr(record.recipe.training, name) for name in spec.ranges)
        cells = (
            str(record.number),
            record.status if record.score is None else f"{record.score:.4f}",
            f"pin {record.name}" if record.stage == "pin" and record.name else record.stage,
            record.recipe.encoder_label,
            " ".join(record.recipe.sources) or "(none)",
            *(f"{value:.3g}" if isinstance(value, float) else str(value) for value in settings),
            f"{record.seconds:.0f} s",
        )
        table.add_row(*map(printable, cells))
    return table
