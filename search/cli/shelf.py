"""Defines the commands that screen sources, and that train their stages ahead of time."""

import json
from pathlib import Path
from typing import Annotated

import typer

from taskpick.search.cli.options import Address, JsonFlag, Overrides
from taskpick.search.console import plain_table, print_json, results, say
from taskpick.spaces.errors import InputError, RunError, suggest_name

commands = typer.Typer()
shelf = typer.Typer(no_args_is_help=True, help="Keep a trained stage for each source.")
commands.add_typer(shelf, name="shelf")


@commands.command()
def screen(
    spec: Annotated[Path, typer.Argument(help="The YAML file that describes the search.")],
    overrides: Overrides = None,
    address: Address = None,
    as_json: JsonFlag = False,
) -> None:
    """Rank a spec's sources by how much they promise for its target."""
    from taskpick.search.pipeline.shelf import screen_spec

    found = screen_spec(spec, overrides or (), address)
    if as_json:
        print_json(found.model_dump(mode="json"))
        return
    results.print(" -> ".join(f"{step.name} {step.sources:,}" for step in found.funnel))
    labels = [*found.first] if len(found.first) > 1 else []
    rows = (
        [
            each.source,
            *(f"{score:+.3f}" for score in (each.score, *map(each.by_encoder.get, labels))),
            "yes" if each.source in found.shortlist else "",
        ]
        for each in found.ranking
    )
    titles = ["Source", ">Score", *(f">{label}" for label in labels), "Shortlist"]
    results.print("", plain_table(titles, rows), "", soft_wrap=False)
    results.print(
        f"A score is the gain in a linear probe's R squared on {found.probed_rows:,} training "
        "rows. It ranks sources; only a run can say whether they help."
    )
    if found.cut:
        results.print(f"--json says why each of the other {len(found.cut):,} was left out.")


@shelf.command()
def build(
    spec: Annotated[
        str | None, typer.Argument(help="A search's YAML file. Without one, the catalog is built.")
    ] = None,
    overrides: Overrides = None,
    encoder: Annotated[
        list[str] | None,
        typer.Option(help="An encoder, as NAME, NAME:cross or NAME:bi. May be repeated."),
    ] = None,
    kind: Annotated[
        list[str] | None,
        typer.Option(help="Only the catalog's sets of this kind. May be repeated."),
    ] = None,
    address: Address = None,
    as_json: JsonFlag = False,
) -> None:
    """Train each source's stage now, so that screens and merged trials find it in the cache."""
    from taskpick.search.pipeline.shelf import build_for_catalog, build_for_spec

    changes = [*(overrides or ())]
    if spec is not None and "=" in spec and not Path(spec).exists():
        spec, changes = None, [spec, *changes]
    if encoder:
        changes.append(f"encoders={json.dumps([*map(_encoder, encoder)])}")
    if spec is None:
        building = build_for_catalog(_catalog_names(kind or []), changes, address)
    elif kind:
        raise InputError("--kind chooses among the catalog's sets. Drop it or the spec.")
    else:
        building = build_for_spec(spec, changes, address)
    entries = []
    for entry in building:
        say(f"{entry.source}, {entry.encoder}: {entry.built.status}")
        entries.append(entry)

    stored = [entry.built for entry in entries if entry.built.size]
    if sum(built.share for built in stored) > 1:
        say("Warning  The cache is too small to keep them all. Raise TASKPICK_STAGE_CACHE_GB.")
    if as_json:
        stages = [
            {"source": source, "encoder": label, "status": built.status, "bytes": built.size}
            for source, label, built in entries
        ]
        print_json({"stages": stages})
    else:
        trained = sum(built.status == "trained" for built in stored)
        results.print(
            f"{len(stored):,} of {len(entries):,} stages are ready, {trained:,} newly trained: "
            f"{sum(built.size for built in stored) / 1e6:,.0f} MB"
        )
    if entries and not stored:
        first = entries[0]
        raise RunError(f"no stage was stored. {first.source}: {first.built.status}")


def _encoder(text: str) -> dict[str, str]:
    name, _, mode = text.rpartition(":")
    return {"name": name, "mode": mode} if name and mode in ("cross", "bi") else {"name": text}


def _catalog_names(kinds: list[str]) -> list[str]:
    from taskpick.spaces.catalog.entries import catalog

    known = {entry.kind for entry in catalog().values()}
    for kind in kinds:
        if kind not in known:
            raise InputError(f"--kind: {kind!r} is not a kind. {suggest_name(kind, known)}")
    return [name for name, entry in catalog().items() if not kinds or entry.kind in kinds]
