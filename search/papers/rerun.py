"""Runs a paper's rows. A folder holds one run a paper, which later rows extend."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from taskpick.search.console import say
from taskpick.search.papers.design import Design, row_of_pin
from taskpick.search.papers.requests import absent_parts
from taskpick.search.pipeline.run import run
from taskpick.search.store.folder import RunFolder
from taskpick.search.store.opening import stored_spec
from taskpick.spaces.errors import InputError
from taskpick.spaces.papers.paper import Keys
from taskpick.spaces.reading.read import read_examples
from taskpick.spaces.spec.data import DataReference

if TYPE_CHECKING:
    from taskpick.search.pipeline.dry_run import Cost


def rerun(design: Design, rows: Sequence[str], seeds: int, address: str | None) -> None:
    spec = extended_spec(design, rows, seeds)
    if design.open:
        _adapt_stand_ins(design, rows)
    run(spec, design.folder.root, address=address)


def rerun_cost(design: Design, rows: Sequence[str], seeds: int) -> "Cost":
    """Estimate what the rows cost from nothing. A stand-in is timed as it is before adapting."""
    from taskpick.search.pipeline.dry_run import estimate_cost

    extended_spec(design, rows, seeds)  # For its refusals.
    unadapted = replace(design, adapts=False)
    wanted = [(row, repeat) for repeat in range(seeds) for row in rows]
    with tempfile.TemporaryDirectory() as scratch:
        spec = unadapted.spec(wanted, sorted(design.paper.sources_of(rows)))
        return estimate_cost(spec, (), RunFolder(Path(scratch)))


def extended_spec(design: Design, rows: Sequence[str], seeds: int) -> Keys:
    """Make a spec of the rows that the run has, so that their members are kept, and `rows`."""
    needed, known = design.paper.sources_of(rows), design.keys["sources"]
    wanted = [(row, repeat) for repeat in range(seeds) for row in rows]
    if not design.folder.spec.exists():
        return design.spec(wanted, [name for name, keys in known.items() if not absent_parts(keys)])
    stored = stored_spec(design.folder)
    earlier = [row_of_pin(pin.name) for pin in stored.ensemble.pins]
    if not earlier or any(row not in design.paper.rows for row, _ in earlier):
        raise InputError(f"{design.folder.root} holds another run. Give a new folder as --out.")
    for name in design.paper.encoders_of([row for row, _ in earlier]):
        if design.encoder(name) not in stored.encoder_names:
            raise InputError(
                f"the run in {design.folder.root} began with another {name}. Give the same --data "
                "and --out as before, with the same model folders, or a new folder as --out."
            )
    return design.spec(
        list(dict.fromkeys([*earlier, *wanted])), dict.fromkeys([*stored.sources, *sorted(needed)])
    )


def _adapt_stand_ins(design: Design, rows: Sequence[str]) -> None:
    for name in design.paper.encoders_of(rows):
        stand_in = design.paper.open.encoders[name]
        folder = design.adapted_folder(stand_in)
        if stand_in.adapt_on and not folder.is_dir():
            from taskpick.trainers.adapting.adapt import Settings, adapt

            say(f"Adapting {stand_in.name} to {stand_in.adapt_on}, to stand in for {name}")
            texts = read_examples(DataReference(use=stand_in.adapt_on)).examples.texts
            settings = Settings(steps=150, batch_size=16, max_length=64, learning_rate=3e-4)
            say(str(adapt(stand_in.name, map(" ".join, texts), folder, settings)))
