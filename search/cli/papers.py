"""Defines the command that reruns the papers' experiments."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from taskpick.search.cli.options import Address, JsonFlag
from taskpick.search.console import print_json, printable, progress, results
from taskpick.spaces.errors import InputError

if TYPE_CHECKING:
    from taskpick.search.papers.requests import Request

commands = typer.Typer()

DataFolder = Annotated[
    Path, typer.Option("--data", help="The folder of a paper's data files and model folders.")
]


@commands.command()
def reproduce(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="NAME... [KEY=VALUE]...",
            help="Papers, tables or rows, and changes to their spec, as in resources.parallel=1.",
        ),
    ] = None,
    out: Annotated[Path, typer.Option(help="Holds a run for each paper.")] = Path("runs/papers"),
    data: DataFolder = Path(),
    on_open_data: Annotated[
        bool, typer.Option("--open", help="Use public data and small encoders instead.")
    ] = False,
    seeds: Annotated[int, typer.Option(min=1, help="Train each member this many times.")] = 1,
    list_rows: Annotated[bool, typer.Option("--list", help="Show the rows, and stop.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Estimate hours and disk on this machine, and stop.")
    ] = False,
    address: Address = None,
    as_json: JsonFlag = False,
) -> None:
    """Rerun the two papers' experiments, beside the published figures."""
    if list_rows:
        _print_rows(as_json)
        return
    names = [each for each in arguments or () if "=" not in each]
    overrides = [each for each in arguments or () if "=" in each]
    if not names:
        raise InputError("name a paper, table or row, such as mahajan/table4. --list shows them.")

    from taskpick.search.papers.requests import checked_requests

    requests = checked_requests(names, on_open_data, data, out, overrides)
    if dry_run:
        _print_costs(requests, seeds, as_json)
        return

    from taskpick.search.papers.outcomes import read_outcome
    from taskpick.search.papers.rerun import rerun
    from taskpick.search.papers.views import outcome_lines

    outcomes = []
    for design, rows in requests:
        try:
            rerun(design, rows, seeds, address)
        except KeyboardInterrupt:
            progress.print("Interrupted. Trained members are kept, and the same command goes on.")
            raise typer.Exit(130) from None
        outcomes.append(read_outcome(design, rows))
        if not as_json:
            results.print(printable("\n".join(outcome_lines(outcomes[-1]))))
    if as_json:
        print_json([outcome.model_dump() for outcome in outcomes])


def _print_costs(requests: "Sequence[Request]", seeds: int, as_json: bool) -> None:
    from taskpick.search.papers.rerun import rerun_cost

    costs = {design.paper.name: rerun_cost(design, rows, seeds) for design, rows in requests}
    if as_json:
        print_json(
            [
                {"paper": name, "hours": cost.seconds / 3600, **cost.model_dump(mode="json")}
                for name, cost in costs.items()
            ]
        )
        return
    for name, cost in costs.items():
        results.print(
            f"{name}: {cost.trials} members, {cost.parallel} at once: "
            f"about {cost.seconds / 3600:.2f} hours and up to {cost.gigabytes:.1f} GB"
        )


def _print_rows(as_json: bool) -> None:
    from taskpick.search.papers.views import list_lines, listed_rows

    if as_json:
        print_json(listed_rows())
    else:
        results.print("\n".join(list_lines()))
