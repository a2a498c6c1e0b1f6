"""Predicts every row of a file, with an interval or class probabilities for each."""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from taskpick.search.analysis.prediction_files import PREDICTION
from taskpick.search.console import quiet_libraries
from taskpick.search.followup.sheets import check_destination, write_table
from taskpick.search.store.folder import RunFolder
from taskpick.spaces.errors import InputError
from taskpick.spaces.kinds import KINDS
from taskpick.spaces.reading.inputs import Inputs
from taskpick.spaces.spec.data import Column
from taskpick.trainers import load_model
from taskpick.trainers.labels.table import decode, label_type
from taskpick.trainers.statistics.intervals import error_bound

_BATCH_ROWS = 2048


def predict(
    folder: str | os.PathLike[str],
    file: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    text: Sequence[Column] = (),
) -> dict[str, Any]:
    """Predict each data row of `file` with the model in `folder`.

    Returns `n`, `notes` and `rows`: for each row its `prediction` with `low` and `high`, or with
    `p_CLASS` for each class, all `None` where the row has no text. With `out`, a CSV or xlsx
    path, those columns are written there after the file's own, and `out` replaces `rows`.
    """
    quiet_libraries()
    if out is not None:
        check_destination(Path(out), Path(file))
    predictor = Predictor(Path(folder), Path(file), text)
    rows = (row for batch in predictor.batches() for row in batch)
    if out is None:
        added = [dict(zip(predictor.added, predictor.values(row), strict=True)) for row in rows]
        return {"n": len(added), "rows": added, "notes": predictor.notes}
    cells = ([*row.cells, *predictor.values(row)] for row in rows)
    count = write_table(Path(out), predictor.header(), cells)
    return {"n": count, "out": str(out), "notes": predictor.notes}


class Predicted(NamedTuple):
    cells: Sequence[str]
    """The row as its file has it."""
    label: Any = None
    """`None` if the row has no text."""
    probabilities: Sequence[float] = ()


class Predictor:
    """Streams one file through one model."""

    def __init__(self, folder: Path, file: Path, text: Sequence[Column]) -> None:
        self.model = load_model(folder)
        self._manifest = manifest = self.model.manifest
        self._label = KINDS[manifest.kind].label
        self._inputs = Inputs(file, manifest.kind, text or None, manifest.text_columns)
        self._notes: list[str] = []
        self.added = [PREDICTION, *label_type(manifest.kind).output_columns(manifest.classes)]
        """The names of `values`."""

    def batches(self) -> Iterator[list[Predicted]]:
        """Yield every data row in order. The file can be read only once."""
        rows, textless = iter(self._inputs), 0
        while batch := list(islice(rows, _BATCH_ROWS)):
            texts = [row.texts for row in batch if row.texts is not None]
            raw = self.model.predict_raw(texts)
            labels = decode(self.model.rows(texts), raw)
            chances = raw.tolist() if self._label in ("class", "classes") else [()] * len(labels)
            found = zip(labels, chances, strict=True)
            textless += len(batch) - len(texts)
            yield [Predicted(row.cells, *(next(found) if row.texts else ())) for row in batch]
        if textless:
            self._notes.append(f"Rows with no text, whose prediction is empty: {textless:,}.")

    @property
    def notes(self) -> list[str]:
        """Say what the user should know. The list is whole once the rows have been read."""
        return [*self._inputs.notes, *self._notes]

    def values(self, row: Predicted) -> list[Any]:
        if row.label is None:
            return [None] * len(self.added)
        label_range = self._manifest.blend.label_range
        if label_range is None or self._label != "score":
            return [
                label_type(self._manifest.kind).cell(row.label),
                *map(_rounded, row.probabilities),
            ]
        if self._bound is None:
            return [_rounded(row.label), None, None]
        low = max(row.label - self._bound, label_range[0])
        high = min(row.label + self._bound, label_range[1])
        return [*map(_rounded, (row.label, low, high))]

    def header(self) -> list[str]:
        """Name the file's own columns, then the added ones, whose names always stay as they are."""
        names = list(self._inputs.header or (f"column_{n}" for n in range(self._inputs.width)))
        for place, old in enumerate(names):
            if old in self.added:
                new = old
                while new in names:
                    new = f"input_{new}"
                names[place] = new
                self._notes.append(f"The file's own column {old} is written as {new}.")
        return [*names, *self.added]

    @cached_property
    def _bound(self) -> float | None:
        bound = self._manifest.error_bound
        try:
            return _bound_from_run(self.model.folder) if bound is None else bound
        except InputError as error:
            self._notes.append(
                "`low` and `high` are empty, because this model holds no out-of-fold errors and "
                f"they cannot be worked out: {error}"
            )
            return None


def _bound_from_run(model: Path) -> float:
    """Work out the error bound of a model that was shipped without one."""
    folder = RunFolder(model.parent)
    if folder.model != model or not folder.summary.is_file():
        raise InputError(f"{model} is not the `model` folder of a finished run.")
    # Imported only now, since predicting otherwise does without Optuna.
    from taskpick.search.ensembling.pool import Design, Pool
    from taskpick.search.pipeline.run_data import stored_data
    from taskpick.search.store.summary import Summary

    prepared, chosen = stored_data(folder), Summary.load(folder).ensemble.chosen
    stored = {trial: folder.load_predictions(trial) for trial in chosen.trials}
    pool = Pool(prepared.spec.ensemble, prepared.search, stored, prepared.spec.search.seed)
    design = Design(tuple(chosen.trials), tuple(chosen.features), chosen.combiner)
    bound = error_bound(prepared.search.scored, pool.cross_validate(design))
    if bound is None:
        raise InputError("a 90% interval needs at least nine validation rows.")
    return bound


def _rounded(value: float) -> float:
    """Drop the digits that single precision does not have."""
    return float(f"{value:.7g}")
