"""What a search would cost, from a few timed steps on this machine."""

import os
from collections.abc import Sequence
from statistics import mean

import torch
from pydantic import BaseModel

from taskpick.search.console import say
from taskpick.search.execution.placement import place
from taskpick.search.pipeline import preflight
from taskpick.search.planning.planner import too_few_trials_warning
from taskpick.spaces.prepare import prepare
from taskpick.spaces.spec.defaults import default_encoders, with_default_budget
from taskpick.spaces.spec.load import SpecLike, load_spec
from taskpick.trainers.training.cost import estimate_seconds

_OVERHEAD_SECONDS = 40.0
"""Starting Ray and its workers, and the ensemble, export and test at the end."""


class Cost(BaseModel):
    trial_seconds: dict[str, float]
    """By encoder, for a trial with half of the sources."""
    trials: int
    parallel: int
    seconds: float
    gigabytes: float
    """The most that the kept weights, and MLflow's copy of the model, should take."""
    warnings: list[str]


def estimate_cost(spec_like: SpecLike, overrides: Sequence[str]) -> Cost:
    spec = with_default_budget(load_spec(spec_like, overrides))
    prepared = prepare(spec)
    data, gpus = prepared.search, torch.cuda.device_count()
    preflight.check_ensemble(spec, data)
    spec = spec.model_copy(update={"encoders": spec.encoders or default_encoders(gpu=gpus > 0)})
    folders = preflight.locate_encoders(spec)
    for line in preflight.describe_plan(spec, prepared, folders):
        say(line)

    placement = place(spec, [{"CPU": os.cpu_count() or 1, "GPU": gpus}])
    typical = [spec.recipe(encoder, list(spec.sources)[::2]) for encoder in spec.encoders]
    timed = []
    for recipe in (*typical, *map(spec.pinned_recipe, spec.pins)):
        demand = placement.demand(recipe)
        torch.set_num_threads(max(1, int(demand.cpus)))
        timed.append(estimate_seconds(recipe, data, device="cuda" if demand.gpus else "cpu"))

    each, pins = mean(timed[: len(typical)]), sum(timed[len(typical) :])
    trials = spec.search.trials
    if spec.search.minutes is not None:
        work = (spec.search.minutes * 60 - _OVERHEAD_SECONDS) * placement.slots - pins
        affordable = max(1, int(work / each))
        trials = affordable if trials is None else min(trials, affordable)
    trials = trials or 0
    budgeted = spec.model_copy(update={"search": spec.search.model_copy(update={"trials": trials})})

    largest = max(sum(file.stat().st_size for file in f.glob("*.*")) for f in folders.values())
    member = largest * len(data.folds) / 1e9
    kept = min(spec.ensemble.keep, trials + len(spec.pins)) * member
    return Cost(
        trial_seconds={r.encoder_label: s for r, s in zip(typical, timed, strict=False)},
        trials=trials + len(spec.pins),
        parallel=placement.slots,
        seconds=_OVERHEAD_SECONDS + (trials * each + pins) / placement.slots,
        gigabytes=2 * max(member, min(kept, spec.ensemble.keep_gigabytes)),
        warnings=[warning for warning in [too_few_trials_warning(budgeted)] if warning],
    )
