"""Commands that show a run."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from taskpick.search.cli.options import JsonFlag, RunArgument
from taskpick.search.console import print_json, printable, progress, results
from taskpick.spaces.errors import InputError
from taskpick.spaces.kinds import Kind

commands = typer.Typer()


@commands.command()
def leaderboard(
    run: RunArgument,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    as_json: JsonFlag = False,
    pin: Annotated[
        int | None, typer.Option(metavar="N", help="Print a spec that runs trial N again.")
    ] = None,
) -> None:
    """List a run's trials, best first. It works while the search runs."""
    from taskpick.search.report import leaderboard as board
    from taskpick.search.report.leaderboard import pinned_spec
    from taskpick.search.store.folder import RunFolder
    from taskpick.search.store.opening import stored_spec
    from taskpick.search.store.study import open_study

    if as_csv + as_json + (pin is not None) > 1:
        raise InputError("give only one of --csv, --json and --pin.")
    folder = RunFolder(run)
    with open_study(folder) as study:
        records, spec = study.records, stored_spec(folder)
    estimates = board.stored_estimates(folder, records)
    if pin is not None:
        sys.stdout.write(pinned_spec(spec, records, pin))
    elif as_json:
        print_json(board.leaderboard_rows(records, spec, estimates))
    elif as_csv:
        sys.stdout.write(board.leaderboard_csv(records, spec, estimates))
    else:
        results.print(board.leaderboard_table(records, spec, None, estimates), soft_wrap=False)


@commands.command()
def report(
    run: RunArgument,
    no_text: Annotated[
        bool, typer.Option("--no-text", help="Leave out all text that comes from the data.")
    ] = False,
    out: Annotated[Path | None, typer.Option(help="By default DIR/report.html.")] = None,
) -> None:
    """Write a finished run's report, and print its result."""
    from taskpick.search.report.page import render_report
    from taskpick.search.report.result import print_result
    from taskpick.search.store.folder import RunFolder
    from taskpick.search.store.summary import FinishedRun
    from taskpick.spaces.files import write_atomically

    if out and (out.is_dir() or out.suffix.lower() not in (".html", ".htm")):
        raise InputError(f"--out: {out} is not an HTML file's name. Give one that ends in .html.")
    finished = FinishedRun.load(RunFolder(run))
    if no_text:
        finished = finished.without_text()
    out = out or finished.folder.report
    write_atomically(out, render_report(finished))
    print_result(finished.summary, results, finished.details.errors)
    results.print(f"Report: {printable(str(out))}")


@commands.command()
def ui(
    run: RunArgument,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="By default 5000, or else a free one.")
    ] = None,
) -> None:
    """Serve MLflow's UI for a run, to this machine only, until Ctrl-C."""
    from taskpick.search.store.folder import RunFolder
    from taskpick.search.tracking.ui import Links, show_ui

    def announce(links: Links) -> None:
        results.print(f"Leaderboard: {links.leaderboard}")
        results.print(f"Effects, report and model: {links.search}")
        if links.served_here:
            progress.print("Ctrl-C stops the server.")

    show_ui(RunFolder(run), port, announce)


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
        Kind | None,
        typer.Option(help="What the labels are. By default inferred."),
    ] = None,
    label: Annotated[str | None, typer.Option(help="GOLD's label column.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Score predictions against gold labels, and show where they go wrong."""
    from taskpick.search.analysis.scorecard import score_files
    from taskpick.search.report.scorecard import print_scorecard

    columns = [_column(name) for name in by or ()]
    named = None if label is None else _column(label)
    card = score_files(gold, predictions, other, kind=kind, label=named, by=columns)
    if as_json:
        print_json(card.model_dump(mode="json"))
    else:
        print_scorecard(card, results)


def _column(name: str) -> str | int:
    return int(name) if name.isdecimal() else name
