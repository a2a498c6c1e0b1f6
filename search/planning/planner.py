"""Decides each next trial from the records alone."""

from collections.abc import Sequence
from typing import Literal

import optuna

from taskpick.search.runs.records import Plan, TrialRecord
from taskpick.search.sampling.space import RecipeSpace
from taskpick.spaces.seeds import derive_seed
from taskpick.spaces.spec.model import Spec


class Planner:
    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._space = RecipeSpace(spec)

    def next(
        self, records: Sequence[TrialRecord], seconds_left: float | None, slots: int
    ) -> Plan | Literal["wait", "done"]:
        spec = self._spec
        if len(records) < len(spec.pins):
            pin = spec.pins[len(records)]
            seed = spec.search.seed if pin.seed is None else pin.seed
            return Plan(stage="pin", recipe=spec.pinned_recipe(pin), seed=seed, name=pin.name)
        if len(records) >= self.expected_trials(records, seconds_left, slots):
            return "wait" if any(r.status == "running" for r in records) else "done"
        seed = derive_seed(spec.search.seed, "search", len(records))
        study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
        params = study.ask(self._space.distributions).params
        return Plan(stage="search", recipe=self._space.recipe(params), seed=seed, params=params)

    def expected_trials(
        self, records: Sequence[TrialRecord], seconds_left: float | None, slots: int
    ) -> int:
        if records and seconds_left is not None and seconds_left <= 0:
            return len(records)
        trials = self._spec.search.trials
        return len(records) + 1 if trials is None else len(self._spec.pins) + trials


def too_few_trials_warning(spec: Spec) -> str | None:
    trials, sources = spec.search.trials, len(spec.sources)
    if not trials or trials >= 2 * sources:
        return None
    return f"{trials} trials are too few for {sources} sources. Use {2 * sources} or more."
