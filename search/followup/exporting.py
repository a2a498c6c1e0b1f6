"""Exports a run's model for onnxruntime: whole, or else the best part of it that can be."""

from importlib.util import find_spec
from itertools import combinations
from pathlib import Path
from typing import Any

from taskpick.search.console import quiet_libraries
from taskpick.search.ensembling.pool import Design
from taskpick.search.ensembling.ship import fitted
from taskpick.search.followup.predicting import PathLike
from taskpick.search.followup.shipped import Shipped, standing_of
from taskpick.search.followup.streaming import progress_bar, require_new_folder
from taskpick.spaces.errors import InputError
from taskpick.spaces.files import replacing
from taskpick.spaces.spec.ensemble import CombinerName
from taskpick.trainers import load_model
from taskpick.trainers.export.model import Model

_CHECKED_ROWS = 100
_SUMS: tuple[CombinerName, ...] = ("mean", "greedy")


def export(folder: PathLike, onnx: PathLike) -> dict[str, Any]:
    """Write the model in `folder` to the new folder `onnx`, for onnxruntime and tokenizers.

    Returns whether it is `whole`, its `members`, its own `validation` and `test` scores, its
    `megabytes` and `milliseconds` a row, and the `largest_difference` on `checked_rows` rows.
    """
    quiet_libraries()
    if not all(map(find_spec, ("onnxruntime", "onnxscript"))):
        raise InputError("export needs ONNX's libraries. Run `pip install 'taskpick[onnx]'`.")
    from taskpick.trainers.export import onnx_folder

    out = Path(onnx)
    require_new_folder(out, "--onnx")
    model, notes = load_model(folder, "cpu"), list[str]()
    usable = [at for at, member in enumerate(model.members) if onnx_folder.can_export(member)]
    whole = len(usable) == len(model.members) and onnx_folder.is_weighted_sum(model)
    if not usable:
        raise InputError(
            f"every member of {model.folder} has fused encoders, which cannot be exported. "
            "`taskpick distill` makes a model of one encoder, which can."
        )
    try:
        run = Shipped.of(model)
    except InputError as error:
        if not whole:
            raise InputError(
                f"this model cannot be exported whole, and choosing a part needs its run: {error}"
            ) from error
        run = None
        notes.append("The run's rows cannot be read, so the check and the time use made-up texts.")
    if run and not whole:
        model = _best_part(model, run, usable)
        notes += model.manifest.notes
    rows = run.prepared.search.scored.texts[:_CHECKED_ROWS] if run else ()
    with replacing(out) as aside, progress_bar() as bar:
        aside.mkdir()
        task = bar.add_task("members written", total=len(model.members))
        onnx_folder.write_onnx(model, aside, lambda: bar.advance(task))
        checked = onnx_folder.check_onnx(model, aside, rows)
    manifest = model.manifest
    return {
        "out": str(out),
        "whole": whole,
        "members": [member.name for member in manifest.members],
        "metric": manifest.metric,
        "validation": manifest.validation,
        "test": manifest.standing.test.score if manifest.standing else None,
        "megabytes": sum(each.stat().st_size for each in out.iterdir()) / 1e6,
        "milliseconds": checked.milliseconds,
        "checked_rows": checked.rows,
        "largest_difference": checked.largest_difference,
        "notes": notes,
    }


def _best_part(model: Model, run: Shipped, usable: list[int]) -> Model:
    """Choose by validation among the members alone, in pairs and all together."""
    trials, manifest, prepared = run.design.trials, model.manifest, run.prepared
    sizes = sorted({1, min(2, len(usable)), len(usable)})
    designs = {
        Design(tuple(trials[at] for at in places), (), combiner): places
        for size in sizes
        for places in combinations(usable, size)
        for combiner in _SUMS[: 1 + (size > 1)]
    }
    design = max(designs, key=run.pool.score)
    places = designs[design]
    own = fitted(run.pool, design, prepared.spec.target.threshold)
    note = (
        "This is the best part of an ensemble that cannot be exported whole, since features, trees "
        f"and fused encoders have no ONNX form. The whole has a validation score of "
        f"{manifest.validation or 0:.4f}. Every other figure here is the part's own."
    )
    part = model.part(places, own | {"notes": [note]})
    outputs = part.predict_raw(prepared.test.texts)
    part.manifest.standing = standing_of(part, outputs, prepared, manifest.standing)
    return part
