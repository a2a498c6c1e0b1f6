"""Settles which checkpoints a run screens, and keeps out those that have seen its target."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from taskpick.search.console import say
from taskpick.search.pipeline.run_data import Start
from taskpick.search.pipeline.run_rows import RunRows
from taskpick.search.store.folder import RunFolder
from taskpick.search.store.opening import stored_spec
from taskpick.spaces.audit.leaks import find_copies
from taskpick.spaces.catalog.entries import catalog
from taskpick.spaces.encoders.listing import listed, seen_sets, suited_checkpoints
from taskpick.spaces.errors import InputError
from taskpick.spaces.examples import Examples
from taskpick.spaces.kinds import KINDS
from taskpick.spaces.prepare import Prepared
from taskpick.spaces.sources import SourceHandle
from taskpick.spaces.spec.checkpoints import AUTO, Checkpoint
from taskpick.spaces.spec.data import Source
from taskpick.spaces.spec.defaults import MULTILINGUAL
from taskpick.spaces.spec.encoders import Encoder
from taskpick.spaces.spec.source_lists import own_sets
from taskpick.trainers.encoders.files import locate, shipped_transformer


def with_checkpoints(start: Start, encoders: Sequence[Encoder], folder: RunFolder) -> Start:
    """Fill in the spec's checkpoints. A run keeps those that `auto` first gave it."""
    prepared = start.prepared
    given = prepared.spec.checkpoints
    named = [_completed(each) for each in given if each.name != AUTO]
    own = {each.name for each in named}
    names = own | {each.name for each in encoders}
    for name in sorted(names):
        _refuse_a_run_on_these_rows(Path(name), prepared, within=name in own)
    automatic: list[Checkpoint] = []
    if len(named) < len(given) and folder.spec.exists():
        automatic = [each for each in stored_spec(folder).checkpoints if each.automatic]
    elif len(named) < len(given) and any(each.name != MULTILINGUAL.name for each in encoders):
        automatic = [*_automatic(prepared, names)]
    unique = {each.encoder.label: each for each in (*automatic, *named)}
    return replace(start, checkpoints=tuple(unique.values()))


def has_seen_target(checkpoint: str, prepared: Prepared) -> bool:
    """Say whether a model's makers trained it on the target's set, or on any of its rows."""
    seen = seen_sets(checkpoint)
    if seen & own_sets(prepared.spec.target):
        return True
    # A user's file may hold part of a public set under any name.
    for name in sorted(seen):
        if catalog()[name].files and KINDS[catalog()[name].kind].shape == prepared.test.form.shape:
            with suppress(InputError):
                rows = SourceHandle(name, Source(use=name)).examples()
                if any(find_copies(each, rows).positions for each in _sets(prepared).values()):
                    return True
    return False


def _automatic(prepared: Prepared, taken: set[str]) -> Iterator[Checkpoint]:
    """Their bases are left out, which halves the download."""
    for name, entry in suited_checkpoints(prepared.test.kind).items():
        if name in taken:
            continue
        if has_seen_target(name, prepared):
            say(f"Skipped  {name}, which was trained on rows of the target")
            continue
        say(
            f"Fetching {name}, which has learned {entry.learned}: {entry.megabytes} MB unless "
            "it is here already. `checkpoints: []` does without it."
        )
        try:
            locate(name)
        except InputError as error:
            say(f"Warning  A checkpoint is skipped. {error}")
        else:
            yield Checkpoint(name=name, mode=entry.mode, learned=entry.learned, automatic=True)


def _completed(checkpoint: Checkpoint) -> Checkpoint:
    """Add what the encoder list or an earlier run knows of it. A base out of reach is left out."""
    known: dict[str, str | None] = {}
    if checkpoint.automatic:
        return checkpoint
    if entry := listed(checkpoint.name):
        known = {"mode": entry.mode, "learned": entry.learned, "base": entry.base}
    elif member := shipped_transformer(Path(checkpoint.name)):
        learned = f"the data of {Path(checkpoint.name).name}"
        known = {"mode": member.mode, "learned": learned, "base": member.base}
    if base := known.get("base"):
        try:
            locate(base)
        except InputError:
            del known["base"]
    return Checkpoint.model_validate(known | checkpoint.model_dump(exclude_none=True))


def _refuse_a_run_on_these_rows(path: Path, prepared: Prepared, *, within: bool) -> None:
    """`path` is a run or its model. With `within` it may be any folder that lies in a run."""
    places = (path, *path.parents) if within else (path, path.parent)
    runs = (RunFolder(each) for each in places if path.is_absolute())
    folder = next((each for each in runs if each.summary.is_file()), None)
    if folder is None or not (within or path in (folder.root, folder.model)):
        return
    run = RunRows(folder)
    for name, rows in _sets(prepared).items():
        if learned := run.learned_among(rows, prepared.ids_of(name)):
            raise InputError(
                f"the model in {folder.root} has learned from {len(learned):,} of the target's "
                f"{len(rows):,} rows in `{name}`, or from their patients, so its scores would be "
                "flattered. Remove it from the spec. To go on from a run on the same target, "
                "use --from."
            )


def _sets(prepared: Prepared) -> dict[str, Examples]:
    data = prepared.search
    validation = {"validation": data.validation} if data.validation else {}
    return {"test": prepared.test, "train": data.train, **validation, **prepared.held_out}
