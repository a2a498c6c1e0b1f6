"""Runs a trial: one recipe and one seed, from pretrained weights to a score."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np
from torch import Tensor

from taskpick.spaces.examples import Predictions
from taskpick.spaces.search_data import SearchData
from taskpick.spaces.seeds import derive_seed
from taskpick.trainers.encoders.inference import infer
from taskpick.trainers.heads import Head
from taskpick.trainers.labels.table import METRICS
from taskpick.trainers.learners.member import FoldModel, MemberSettings, member_files
from taskpick.trainers.learners.outcome import TrialOutcome, TrialRequest
from taskpick.trainers.stages.setup import Setup
from taskpick.trainers.stages.stage import Stage, run_stage
from taskpick.trainers.statistics.metrics import score
from taskpick.trainers.steps.loop import FailedTrainingError, Log, train
from taskpick.trainers.steps.resident import Residents
from taskpick.trainers.steps.schedule import target_schedule

_FEWEST_TO_COLLAPSE = 5
"""Fewer predictions than this may be alike because their texts are."""


def run_trial(
    request: TrialRequest,
    data: SearchData,
    *,
    device: str = "cpu",
    locations: Mapping[str, str] = {},
    residents: Residents | None = None,
) -> TrialOutcome:
    """Train and score a recipe. `locations` maps encoder names to folders on this machine."""
    started = time.perf_counter()
    setup = Setup.of(request.recipe, data, device, locations, residents)
    log, graphs = Log(), setup.resident.graphs
    fold_scores: list[float] = []
    try:
        outcome = _run_folds(setup, request, log, fold_scores)
    except FailedTrainingError as failure:
        outcome = TrialOutcome("failed", reason=str(failure))
    return replace(
        outcome,
        fold_scores=tuple(fold_scores),
        losses=log.losses,
        seconds=time.perf_counter() - started,
        step_seconds=log.step_seconds,
        scoring_seconds=log.scoring_seconds,
        device=device,
        training=setup.training,
        warning=graphs.warning if graphs else None,
    )


def _run_folds(
    setup: Setup, request: TrialRequest, log: Log, fold_scores: list[float]
) -> TrialOutcome:
    data = setup.data
    kept: dict[Head, list[Tensor]] = {}
    parts = []
    trained = _fold_models(setup, request.seed, log)
    # With a validation set, the one fold has all the training rows already.
    refits = setup.recipe.refit and data.validation is None
    for number, fold in enumerate(data.folds):
        model, positions = next(trained), fold.scored_rows
        started = time.perf_counter()
        parts.append(_predict(setup, model, positions))
        log.scoring_seconds += time.perf_counter() - started
        if not refits and model.head not in kept:
            kept[model.head] = setup.resident.snapshot()
        fold_score = score(data.metric, data.scored.take(positions), parts[-1])
        # Undefined where the fold's labels are all alike, which is no fault of the recipe.
        fold_scores.append(fold_score if math.isfinite(fold_score) else 0.0)
        bars = request.prune_below[: len(data.folds) - 1]
        if number < len(bars) and fmean(fold_scores) < bars[number]:
            reason = f"{fmean(fold_scores):.3f} after fold {number + 1}, below {bars[number]:.3f}"
            return TrialOutcome("pruned", reason=reason)
    places = data.scored.prediction_positions(row for f in data.folds for row in f.scored_rows)
    predictions = np.concatenate(parts)[np.argsort(places)]
    total = score(data.metric, data.scored, predictions)
    if not math.isfinite(total) or _one_answer(data, predictions):
        raise FailedTrainingError("collapsed: every row got the same answer. Try more epochs.")
    files = None
    if total > request.keep_above:
        models = [FoldModel(setup.resident.body_with(kept[head]), head) for head in kept]
        files = member_files(_member_settings(setup), [next(trained)] if refits else models)
    return TrialOutcome("complete", total, predictions=predictions, member_files=files)


def _fold_models(setup: Setup, seed: int, log: Log) -> Iterator[FoldModel]:
    """Yield a model for each fold, then one of all rows.

    Each is trained only once it is asked for, and overwrites the body of the one before.
    """
    everything = range(len(setup.data.train))
    parts: dict[str, Sequence[int]] = {
        **{f"target/fold{n}": fold.train_rows for n, fold in enumerate(setup.data.folds)},
        "target/refit": everything,
    }
    if setup.training.target_in_stage:
        for name, rows in parts.items():
            yield _fine_tune(setup, run_stage(setup, rows, seed, log), rows, name, seed, log)
        return
    stage = run_stage(setup, (), seed, log)
    if setup.training.epochs == 0:
        # Only the labels' level and spread are taken, which no metric rewards: one model will do.
        yield from [_fine_tune(setup, stage, everything, "target", seed, log)] * len(parts)
        return
    for name, rows in parts.items():
        yield _fine_tune(setup, stage, rows, name, seed, log)


def _member_settings(setup: Setup) -> MemberSettings:
    recipe, target = setup.recipe, setup.data.train
    return MemberSettings(
        target.kind,
        recipe.mode,
        target.classes,
        setup.training.max_length,
        len(recipe.encoder_names),
        recipe.fusion,
    )


def _fine_tune(
    setup: Setup, stage: Stage, positions: Sequence[int], name: str, seed: int, log: Log
) -> FoldModel:
    body, training, resident = setup.resident.start_from(stage.body), setup.training, setup.resident
    task = setup.target_task(body.eval(), positions)
    stage.start(task, body, setup.precision)
    schedule = target_schedule(name, len(positions), training, seed)
    rate, seed = training.learning_rate or 0, derive_seed(seed, name)
    train(body, {name: task}, schedule, training, rate=rate, seed=seed, log=log, resident=resident)
    return FoldModel(body, task.head)


def _predict(setup: Setup, model: FoldModel, positions: Sequence[int]) -> Predictions:
    rows = setup.rows(setup.data.scored)
    body, head = model
    predictions: Predictions = infer(body, [rows[i] for i in positions], head.predict).cpu().numpy()
    if not np.isfinite(predictions).all():
        raise FailedTrainingError(
            "diverged: predictions are not finite. Try a lower learning rate."
        )
    if len(predictions) >= _FEWEST_TO_COLLAPSE and np.ptp(predictions, axis=0).max() < 1e-6:
        raise FailedTrainingError(
            "collapsed: predictions do not depend on the text. Try a lower learning rate."
        )
    return predictions


def _one_answer(data: SearchData, predictions: Predictions) -> bool:
    """Tell whether one class won everywhere. Such a model could top a skewed target's accuracy.

    It may still rank a rare outcome well, so it passes under a metric of probabilities.
    """
    if not data.scored.classes or METRICS[data.metric].reads_probabilities:
        return False
    return len(np.unique(predictions.argmax(axis=1))) == 1
