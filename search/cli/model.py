"""These commands use a shipped model: `predict` and `distill`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from taskpick.search.cli.options import JsonFlag
from taskpick.search.console import print_json, printable, progress, results, say
from taskpick.spaces.errors import InputError
from taskpick.trainers import load_model

if TYPE_CHECKING:
    from taskpick.trainers.export.model import Model

commands = typer.Typer()

ModelArgument = Annotated[Path, typer.Argument(metavar="DIR", help="A run or model folder.")]
TextOption = Annotated[
    list[str] | None,
    typer.Option("--text", help="A text column of FILE, by name or position. Once a column."),
]


@commands.command()
def predict(
    folder: ModelArgument,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Rows in any readable format.")],
    out: Annotated[
        Path | None,
        typer.Option(
            help="Write FILE's columns, the prediction, and its 90% interval or the class "
            "probabilities to this .csv or .xlsx."
        ),
    ] = None,
    text: TextOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Print a line for each data row, in order: its prediction, or nothing if it has no text."""
    from taskpick.search.followup import predicting

    if out or as_json:
        result = predicting.predict(folder, file, out, text=as_columns(text))
        notes = result["notes"]
        if as_json:
            print_json(result)
        else:
            results.print(f"Wrote {result['n']:,} rows to {printable(str(out))}")
    else:
        predictor = predicting.Predictor(folder, file, as_columns(text))
        for batch in predictor.batches():
            print("\n".join(_line(row.label) for row in batch), flush=True)
        notes = predictor.notes
    for note in notes:
        say(note)


@commands.command()
def distill(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A finished run's folder.")],
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="More rows to learn on, unlabelled.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="By default DIR/distilled.")] = None,
    encoder: Annotated[
        str | None, typer.Option(help="Start from this encoder, not from the smallest member.")
    ] = None,
    mode: Annotated[
        Literal["cross", "bi"] | None, typer.Option(help="By default the smallest member's.")
    ] = None,
    text: TextOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Train one encoder on the ensemble's predictions, and compare score and speed."""
    from taskpick.search.followup.distilling import distill as run_distillation
    from taskpick.trainers.labels.table import METRICS

    if text and not file:
        raise InputError("--text names columns of FILE, and there is none. Give it after DIR.")
    teacher = load_model(folder)
    out = out or teacher.folder.parent / "distilled"
    progress.print("Labelling rows with the ensemble, then training the student")
    unlabelled = _rows(teacher, file, text) if file else ()
    measured = run_distillation(teacher, out, unlabelled, encoder=encoder, mode=mode)
    metric = teacher.manifest.metric
    if as_json:
        figures = {name: each.model_dump() for name, each in measured.items()}
        print_json({"metric": metric, "folder": str(out), **figures})
        return
    for name, each in measured.items():
        score = "none" if each.test is None else f"{each.test:.4f}"
        results.print(
            f"{name:<9} test {METRICS[metric].title} {score}, {each.transformers} transformer(s), "
            f"{each.rows_per_second:,.0f} rows a second"
        )
    results.print(f"The student is in {printable(str(out))}")


def as_columns(names: list[str] | None) -> list[str | int]:
    """Take a column that is given as digits for a position."""
    return [int(name) if name.isdecimal() else name for name in names or ()]


def _rows(model: "Model", file: Path, text: list[str] | None) -> Iterator[tuple[str, ...]]:
    from taskpick.spaces.reading.inputs import stream_texts

    return stream_texts(file, model.manifest.kind, as_columns(text), model.manifest.text_columns)


def _line(label: Any) -> str:
    if label is None:
        return ""
    if isinstance(label, float):
        return f"{label:.7g}"
    return printable(label if isinstance(label, str) else " ".join(label)).replace("\n", " ")
