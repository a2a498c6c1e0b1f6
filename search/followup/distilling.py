"""Distils a run's model into one encoder, and compares the two on the run's test set."""

import math
import time
from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel

from taskpick.search.pipeline.run_data import stored_data
from taskpick.search.store.folder import RunFolder
from taskpick.spaces.audit.leaks import find_copies
from taskpick.spaces.errors import InputError
from taskpick.spaces.examples import Examples, Texts
from taskpick.spaces.preprocess import preprocess
from taskpick.spaces.recipe import Mode
from taskpick.trainers.export.model import Model
from taskpick.trainers.export.student import new_pairs, train_student
from taskpick.trainers.statistics.metrics import score


class Measured(BaseModel):
    transformers: int
    test: float | None
    """`None` where the test set has no labels."""
    rows_per_second: float


def distill(
    teacher: Model,
    out: Path,
    unlabelled: Iterable[Texts] = (),
    *,
    encoder: str | None = None,
    mode: Mode | None = None,
) -> dict[str, Measured]:
    """Write the student to `out`. Returns the figures of the `ensemble` and of the `student`."""
    folder = RunFolder(teacher.folder.parent)
    if not folder.spec.is_file():
        raise InputError(
            f"{teacher.folder} is not in its run folder. Distilling needs the run's "
            f"{folder.spec.name} and the target's files."
        )
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out} already exists. Remove it, or give a new folder as --out.")
    prepared = stored_data(folder)
    spec, data, test = prepared.spec, prepared.search, prepared.test

    known = [*data.train.texts, *data.scored.texts]
    made = new_pairs(known, spec.search.seed) if data.train.form.shape == "pair" else []
    given = [preprocess(prepared.preprocess, row) for row in unlabelled if any(row)]
    candidates = [*dict.fromkeys([*known, *given, *made])]
    sealed = set(find_copies(Examples(test.kind, candidates, None), test).exact)
    texts = [row for position, row in enumerate(candidates) if position not in sealed]
    train_student(teacher, texts, out, encoder=encoder, mode=mode, seed=spec.search.seed)
    # Loaded afresh, because a model remembers the texts that it has encoded.
    models = {"ensemble": teacher.folder, "student": out}
    return {name: measure(Model(path), test) for name, path in models.items()}


def measure(model: Model, test: Examples) -> Measured:
    started = time.perf_counter()
    predictions = model.predict_raw(test.texts)
    seconds = time.perf_counter() - started
    value = math.nan if test.labels is None else score(model.manifest.metric, test, predictions)
    return Measured(
        transformers=model.manifest.transformers,
        test=None if math.isnan(value) else value,
        rows_per_second=len(test) / seconds,
    )
