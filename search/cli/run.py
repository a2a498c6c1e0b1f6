"""Defines the commands that start a search."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from taskpick.search.cli.options import Address, JsonFlag, Overrides
from taskpick.search.console import duration, print_json, printable, progress, results

if TYPE_CHECKING:
    from taskpick.search.pipeline.dry_run import Cost

commands = typer.Typer()

_TRIALS_SHOWN = 10


@commands.command()
def demo(
    overrides: Overrides = None,
    out: Annotated[Path, typer.Option(help="The run folder.")] = Path("taskpick-demo"),
    as_json: JsonFlag = False,
) -> None:
    """Run a whole search on a small synthetic sample."""
    from taskpick.search.store.folder import RunFolder
    from taskpick.search.store.opening import check_claimable, make_run_folder
    from taskpick.spaces.demo.sample import write_sample

    check_claimable(RunFolder(out))
    make_run_folder(RunFolder(out))
    progress.print("The data is synthetic: clinical-style sentences from a seeded generator.")
    spec = out / "synthetic-data" / "spec.yaml"
    search(
        spec if spec.exists() else write_sample(spec.parent), out, overrides or (), None, as_json
    )


@commands.command()
def run(
    spec: Annotated[Path, typer.Argument(help="The YAML file that describes the search.")],
    overrides: Overrides = None,
    out: Annotated[
        Path | None, typer.Option(help="The run folder. By default runs/ and the spec's name.")
    ] = None,
    from_run: Annotated[
        Path | None,
        typer.Option(
            "--from",
            help="A run on fewer labels, whose test rows and findings carry over.",
        ),
    ] = None,
    address: Address = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Estimate time and disk on this machine, and stop.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Run a search. The same command resumes it, or grows it with more budget or sources."""
    out = out or Path("runs", spec.stem)
    if not dry_run:
        search(spec, out, overrides or (), address, as_json, from_run)
        return

    from taskpick.search.pipeline.dry_run import estimate_cost
    from taskpick.search.store.folder import RunFolder

    cost = estimate_cost(
        spec, overrides or (), RunFolder(out), RunFolder(from_run) if from_run else None
    )
    if as_json:
        print_json(cost.model_dump(mode="json"))
    else:
        print_cost(cost)


def search(
    spec: Path,
    out: Path,
    overrides: Sequence[str],
    address: str | None,
    as_json: bool,
    from_run: Path | None = None,
) -> None:
    from taskpick.search.pipeline.run import run

    try:
        summary = run(spec, out, overrides=overrides, address=address, from_run=from_run)
    except KeyboardInterrupt:
        if not as_json:
            _print_leaders(out)
        progress.print("Interrupted. Finished trials are kept, and the same command goes on.")
        raise typer.Exit(130) from None
    if as_json:
        print_json(summary)
        return

    from taskpick.search.report.result import print_result
    from taskpick.search.store.summary import Summary

    _print_leaders(out)
    print_result(Summary.model_validate(summary), results)
    results.print(f"Run folder: {printable(str(out))}")


def _print_leaders(out: Path) -> None:
    from taskpick.search.report.leaderboard import leaderboard_table
    from taskpick.search.store.folder import RunFolder
    from taskpick.search.store.opening import stored_spec
    from taskpick.search.store.study import open_study

    folder = RunFolder(out)
    if folder.study.exists() and folder.spec.exists():
        with open_study(folder) as study:
            table = leaderboard_table(study.records, stored_spec(folder), _TRIALS_SHOWN)
        results.print("", table, "", soft_wrap=False)


def print_cost(cost: "Cost") -> None:
    for encoder, seconds in cost.trial_seconds.items():
        results.print(f"A trial of {printable(encoder)}: about {duration(seconds)}")
    results.print(
        f"{cost.trials} trials, {cost.parallel} at once: about {duration(cost.seconds)} "
        f"and up to {cost.gigabytes:.1f} GB"
    )
    for warning in cost.warnings:
        results.print(f"Warning: {printable(warning)}")
