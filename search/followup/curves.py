"""Measures a run's learning curve, by training its recipe on parts of the training rows."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from taskpick.search.console import quiet_libraries, say
from taskpick.search.followup.forecasting import Measured, draw_curve
from taskpick.search.pipeline.run_data import stored_data
from taskpick.search.report.page import render_report
from taskpick.search.store.curve import Curve
from taskpick.search.store.folder import RunFolder
from taskpick.search.store.summary import FinishedRun
from taskpick.spaces.audit.splits import label_strata
from taskpick.spaces.errors import InputError
from taskpick.spaces.examples import Predictions
from taskpick.spaces.files import write_atomically
from taskpick.spaces.recipe import Recipe
from taskpick.spaces.search_data import Fold, SearchData
from taskpick.spaces.seeds import derive_seed
from taskpick.spaces.spec.model import Spec
from taskpick.trainers.learners.outcome import TrialRequest

if TYPE_CHECKING:
    from taskpick.trainers.learners.engine import Engine

_HALVINGS = 3
_FEWEST_ROWS = 12
_STRATA = 5


def curve(
    folder: str | os.PathLike[str], *, repeats: int = 3, address: str | None = None
) -> dict[str, Any]:
    """Measure the learning curve of the run in `folder`, and add it to the run's report.

    The recommended recipe is trained with and without its sources on an eighth, a quarter, half
    and all of the training rows, `repeats` times, and scored on the validation rows. Returns what
    `curve.json` then holds. A curve that is already there for that recipe is not measured again.
    """
    quiet_libraries()
    if repeats < 2:
        raise InputError(f"--repeats is {repeats}, and an interval needs at least 2.")
    run = FinishedRun.load(RunFolder(Path(folder).absolute()))
    recipe = run.summary.findings.recommended.recipe
    found = Curve.load(run.folder)
    if found is None or (found.recipe, found.repeats) != (recipe, repeats):
        prepared = stored_data(run.folder, recipe.sources)
        data, seed = prepared.search, prepared.spec.search.seed
        sizes = curve_sizes(len(data.train))
        plan = list(product(range(repeats), arms(recipe), sizes))
        trials = [
            trial_on_part(each, data, size, derive_seed(seed, "curve", repeat))
            for repeat, each, size in plan
        ]
        measured = []
        for (repeat, each, size), predictions in zip(
            plan, _train(prepared.spec, recipe, trials, address), strict=True
        ):
            measured.append(Measured(bool(each.sources), size, repeat, predictions))
            outcome = " (failed)" if predictions is None else ""
            say(f"Curve    {len(measured)} of {len(plan)}: {size:,} rows, {each.label}{outcome}")
        found = draw_curve(recipe, data, measured)
        found.save(run.folder)
        write_atomically(run.folder.report, render_report(FinishedRun.load(run.folder)))
    return found.model_dump(mode="json")


def curve_sizes(rows: int) -> list[int]:
    sizes = [rows >> halvings for halvings in range(_HALVINGS, -1, -1)]
    if sizes[-2] < _FEWEST_ROWS:
        raise InputError(
            f"the run has {rows} training rows, and a curve needs at least {2 * _FEWEST_ROWS}."
        )
    return [size for size in sizes if size >= _FEWEST_ROWS]


def arms(recipe: Recipe) -> list[Recipe]:
    """List the recipe, and the same with no sources if it has any."""
    bare = recipe.model_copy(update={"sources": (), "weights": {}})
    return [recipe, bare] if recipe.sources else [recipe]


def trial_on_part(
    recipe: Recipe, data: SearchData, size: int, seed: int
) -> tuple[TrialRequest, SearchData]:
    """Set up a trial as if there were `size` training rows. It scores the same rows as any other.

    With one seed, a smaller part lies within a larger one, and each has its share of every label.
    """
    generator = np.random.default_rng(seed)
    strata = label_strata(data.train, _STRATA)
    turn = np.empty(len(strata))
    for stratum in np.unique(strata):
        rows = generator.permutation(np.flatnonzero(strata == stratum))
        turn[rows] = (np.arange(len(rows)) + generator.random()) / len(rows)

    def part(fold: Fold) -> Fold:
        count = round(len(fold.train_rows) * size / len(data.train))
        kept = sorted(fold.train_rows, key=lambda row: turn[row])[:count]
        return replace(fold, train_rows=tuple(sorted(kept)))

    sources = {name: data.sources[name] for name in recipe.sources}
    request = TrialRequest(recipe, seed, keep_above=float("inf"))
    return request, replace(data, folds=tuple(map(part, data.folds)), sources=sources)


def _train(
    spec: Spec,
    recipe: Recipe,
    trials: Sequence[tuple[TrialRequest, SearchData]],
    address: str | None,
) -> Iterator[Predictions | None]:
    # Imported only now, so that a mistake is reported without the wait for Ray.
    from taskpick.search.execution.cluster import Cluster
    from taskpick.search.execution.jobs import Job
    from taskpick.search.execution.workers import Workers
    from taskpick.trainers.encoders.files import locate

    folders = {name: locate(name) for name in recipe.encoder_names}
    with closing(Cluster(address)) as cluster, Workers(spec, cluster, folders) as workers:
        yield from workers.run_jobs(Job(_predictions, trial, recipe) for trial in trials)


def _predictions(engine: "Engine", request: TrialRequest, data: SearchData) -> Predictions | None:
    return engine.run(request, data).predictions
