"""Defines the papers' commands: rerunning them, adapting an encoder, and making sources."""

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
label_commands = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
commands.add_typer(label_commands, name="label", help="Make a source, with automatic labels.")

DataFolder = Annotated[
    Path, typer.Option("--data", help="The folder of a paper's data files and model folders.")
]
Notes = Annotated[
    list[Path],
    typer.Argument(metavar="NOTES...", help="Text files, folders of them, or tables of notes."),
]
TextColumn = Annotated[str | None, typer.Option("--text", help="A table's column of notes.")]
MaxNotes = Annotated[int | None, typer.Option(min=1, help="Use a seeded sample of the notes.")]
NewFile = Annotated[Path, typer.Option("--out", help="The file to write. It must be new.")]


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


@commands.command()
def adapt(
    encoder: Annotated[str, typer.Argument(help="A Hugging Face id or a model's folder.")],
    notes: Notes,
    out: Annotated[Path, typer.Option(help="The new model's folder, for a spec to name.")],
    text: TextColumn = None,
    max_notes: MaxNotes = None,
    steps: Annotated[int | None, typer.Option(min=1, help="By default one pass.")] = None,
    batch_size: Annotated[int, typer.Option(min=1, help="Blocks of text in a step.")] = 16,
    max_length: Annotated[int, typer.Option(min=8, help="Tokens in a block.")] = 128,
    learning_rate: Annotated[float, typer.Option(min=0, help="The peak rate.")] = 5e-5,
    seed: Annotated[int, typer.Option(min=0, help="Seeds the order and the masks.")] = 0,
) -> None:
    """Go on with an encoder's language-model pretraining, on your unlabelled notes."""
    from taskpick.trainers.labelling.notes import read_notes

    texts = read_notes(notes, text, max_notes)

    from taskpick.trainers.adapting.adapt import Settings, adapt

    def show(done: int, total: int, loss: float) -> None:
        progress.print(f"step {done:,} of {total:,}: loss {loss:.3f}")

    settings = Settings(steps, batch_size, max_length, learning_rate, seed)
    results.print(str(adapt(encoder, texts, out, settings, show)))
    results.print(f"Encoder: {printable(str(out))}")


@label_commands.command()
def medications(
    notes: Notes,
    out: NewFile,
    text: TextColumn = None,
    max_notes: MaxNotes = None,
    drugs: Annotated[Path | None, typer.Option(help="Further drug names, one a line.")] = None,
) -> None:
    """Write a `tagging` source, in CoNLL form, with the medication extractor's labels."""
    from taskpick.trainers.features.word_lists import read_drugs
    from taskpick.trainers.labelling.medications import tag_medications
    from taskpick.trainers.labelling.notes import read_notes, sentences
    from taskpick.trainers.labelling.writing import require_new, write_source

    require_new(out)
    found = sentences(read_notes(notes, text, max_notes))
    source = tag_medications(found, read_drugs(drugs) if drugs else {})
    results.print(printable(write_source(source, out)))


@label_commands.command()
def topics(
    labelled: Annotated[Path, typer.Argument(help="A few sentences, each with its topic.")],
    notes: Notes,
    out: NewFile,
    spec: Annotated[
        str,
        typer.Option(help="A spec's file or a paper's name. Its held-out sentences are not used."),
    ],
    data: DataFolder = Path(),
    text: TextColumn = None,
    max_notes: MaxNotes = None,
) -> None:
    """Write a `text_class` source, as TSV, by spreading a few labels to the notes' sentences."""
    from taskpick.search.papers.design import held_out_sentences
    from taskpick.spaces.reading.read import read_examples
    from taskpick.spaces.spec.data import DataReference
    from taskpick.trainers.labelling.notes import read_notes, sentences
    from taskpick.trainers.labelling.topics import spread_topics
    from taskpick.trainers.labelling.writing import require_new, write_source

    require_new(out)
    given = read_examples(DataReference(path=labelled, kind="text_class")).examples
    found = sentences(read_notes(notes, text, max_notes))
    source = spread_topics(given, found, held_out_sentences(spec, data))
    results.print(printable(write_source(source, out)))
