"""Commands that show a run."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from taskpick.search.cli.terminal import JsonFlag, print_json, results

commands = typer.Typer()

RunArgument = Annotated[Path, typer.Argument(metavar="DIR", help="A run folder.")]


@commands.command()
def leaderboard(
    run: RunArgument,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """List a run's trials, best first. It works while the search runs."""
    from taskpick.search.review import leaderboard as board
    from taskpick.search.runs.folder import RunFolder
    from taskpick.search.runs.opening import stored_spec
    from taskpick.search.runs.study import open_study

    folder = RunFolder(run)
    with open_study(folder) as study:
        records, spec = study.records, stored_spec(folder)
    if as_json:
        print_json(board.leaderboard_rows(records, spec))
    elif as_csv:
        sys.stdout.write(board.leaderboard_csv(records, spec))
    else:
        results.print(board.leaderboard_table(records, spec), soft_wrap=False)
