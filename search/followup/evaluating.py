"""Scores a run's model on a new labelled set, without the rows that it learned from."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from taskpick.search.analysis.scorecard import Scorecard, scorecard
from taskpick.search.console import quiet_libraries
from taskpick.search.followup.trail import Trail
from taskpick.search.store.folder import RunFolder
from taskpick.spaces.catalog.entries import catalog
from taskpick.spaces.errors import InputError
from taskpick.spaces.examples import Examples
from taskpick.spaces.reading.columns import Layout
from taskpick.spaces.reading.read import Reading, read_examples
from taskpick.spaces.spec.data import Column, DataReference
from taskpick.spaces.spec.in_memory import is_table
from taskpick.trainers import load_model
from taskpick.trainers.export.manifest import Manifest
from taskpick.trainers.statistics.metrics import Answers


class Evaluation(Scorecard):
    leaked: int | None
    """The rows left out because the model learned from them; `None` if that cannot be known."""
    notes: list[str]


def evaluate(
    folder: str | os.PathLike[str],
    file: Any,
    *,
    text: Sequence[Column] = (),
    label: Sequence[Column] = (),
    split: str | None = None,
    by: Sequence[Column] = (),
) -> dict[str, Any]:
    """Score the model in `folder` on `file`: a path, a catalog name, a DataFrame or a Dataset.

    Returns `score`, `low`, `high`, `n` and `leaked`, with the rest of what `taskpick score` gives.
    `text` and `label` name columns, where they are not the target's, and `by` slices the score.
    """
    quiet_libraries()
    model = load_model(folder)
    manifest, trail = model.manifest, _trail(model.folder, model.manifest)
    how = {"text": tuple(text) or None, "label": tuple(label) or None, "split": split}
    reading = _read(file, how, manifest, trail, by)
    gold = reading.examples
    leaked = set(trail.learned_among(gold) if trail else ())
    if len(leaked) == len(gold):
        raise InputError(
            f"the model learned from all {len(gold):,} rows of {reading.where}, so none is left to "
            "score. Give rows that are new to it."
        )
    gold = gold.take(row for row in range(len(gold)) if row not in leaked)
    raw = model.predict_raw(gold.texts)
    predicted = Answers.of(gold, raw)

    notes = [*reading.notes, *(trail.notes if trail else ())]
    notes += (f"Rows left out ({why}): {count:,}." for why, count in reading.dropped.items())
    known = trail is not None and trail.splits is not None
    if not known:
        cause = (
            f"{trail.folder.root} stored no record of its target's rows, and their file is gone "
            "or has changed"
            if trail
            else f"{model.folder} is not in the folder of its finished run"
        )
        notes.append(f"The score may include rows that the model learned from: {cause}.")
    card = scorecard(manifest.metric, gold, predicted)
    result = Evaluation(**dict(card), leaked=len(leaked) if known else None, notes=notes)
    return result.model_dump(mode="json")


def _trail(model: Path, manifest: Manifest) -> Trail | None:
    """Open the run that holds this model, or the one that it was distilled from."""
    folder = RunFolder(model.parent)
    if not (folder.summary.is_file() and folder.model.is_dir()):
        return None
    trail = Trail(folder)
    own = trail.manifest
    return (
        trail if (own.trained_on, own.credits) == (manifest.trained_on, manifest.credits) else None
    )


def _read(
    file: Any, how: dict[str, Any], manifest: Manifest, trail: Trail | None, by: Sequence[Column]
) -> Reading:
    """Read the rows as a held-out set is read: with the target's kind, classes and columns."""
    if is_table(file):
        place = {"data": file}
    else:
        is_name = not Path(file).exists() and str(file) in catalog()
        place = {"use": str(file)} if is_name else {"path": Path(file)}
    reference = DataReference(**place, **how, tags=trail.spec.target.tags if trail else None)
    layout = Layout(
        manifest.text_columns or (0,), trail.summary.audit.target.label if trail else ()
    )
    form = ""
    if trail and trail.target:
        layout, form = trail.target.layout, trail.target.form
    nothing = Examples(manifest.kind, [], None, manifest.classes)
    reading = read_examples(reference, Reading(nothing, "", form, layout, {}, (), (), None), by)
    if reading.examples.labels is None:
        raise InputError(f"{reading.where}: no labels were found. Name their column with --label.")
    for name, cells in reading.examples.columns.items():
        if not any(cells):
            raise InputError(f"{reading.where}: the column {name!r} of --by is missing or empty.")
    return reading
