"""Commands that show a run."""

import sys
from pathlib import Path
from typing import Annotated, Literal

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


@commands.command()
def score(
    gold: Annotated[
        Path, typer.Argument(metavar="GOLD", help="One label a line, or any readable data set.")
    ],
    predictions: Annotated[
        Path, typer.Argument(metavar="PREDICTIONS", help="One a line, as `predict` prints them.")
    ],
    other: Annotated[
        Path | None, typer.Argument(metavar="[OTHER]", help="More predictions, to compare with.")
    ] = None,
    by: Annotated[
        list[str] | None, typer.Option(help="A column of GOLD to break the score down by.")
    ] = None,
    kind: Annotated[
        Literal["similarity", "pair_class", "text_class", "tagging"] | None,
        typer.Option(help="What the labels are. By default inferred."),
    ] = None,
    label: Annotated[str | None, typer.Option(help="GOLD's label column.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Score predictions against gold labels, and show where they go wrong."""
    from taskpick.search.review.scoring.printing import print_scorecard
    from taskpick.search.review.scoring.scorecard import score_files

    columns = [_column(name) for name in by or ()]
    named = None if label is None else _column(label)
    card = score_files(gold, predictions, other, kind=kind, label=named, by=columns)
    if as_json:
        print_json(card.model_dump(mode="json"))
    else:
        print_scorecard(card, results)


def _column(name: str) -> str | int:
    return int(name) if name.isdecimal() else name
