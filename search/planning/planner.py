"""Decides each next trial from the records alone: pins, then search, then confirmation."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from taskpick.search.planning.budget import Budget
from taskpick.search.planning.confirmation import confirmation_plans
from taskpick.search.sampling.evidence import Evidence, RecipeSpace, running_means
from taskpick.search.sampling.history import CostModel
from taskpick.search.sampling.strategies import STRATEGIES
from taskpick.search.store.study import Plan, TrialRecord
from taskpick.spaces.seeds import derive_seed
from taskpick.spaces.spec.model import Spec

_MOST_FAILURES = 20
"""With only a time budget, a run ends once this many trials have failed and none has worked."""
_MOSTLY_IN = 0.75
"""Finalists are not chosen until this share of the trials before them has ended."""
_ENOUGH_TRIALS = 5
_DEVIATIONS = 3.0
_SMALLEST_MARGIN = 0.02


class Planner:
    """Holds nothing that the records do not give, so a run can be resumed or extended."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._space = RecipeSpace(spec)
        self._strategy = STRATEGIES[spec.search.strategy](self._space)

    def next(
        self, records: Sequence[TrialRecord], seconds_left: float | None, slots: int
    ) -> Plan | Literal["wait", "done"]:
        """`records` is every trial in number order, and `slots` is how many run at once."""
        evidence = Evidence(self._space, records)
        budget = Budget(self._spec, records, seconds_left, slots)
        costs = CostModel(self._space.domain, evidence.history)
        for plan in self._wishes(evidence, budget, seconds_left):
            if budget.fits(costs.seconds(evidence.point(plan.recipe)[None])[0]):
                return plan
        return "wait" if evidence.history.running.any() else "done"

    def expected_trials(
        self, records: Sequence[TrialRecord], seconds_left: float | None, slots: int
    ) -> int:
        """About how many trials the run will have had at its end, pins included."""
        left = Budget(self._spec, records, seconds_left, slots).trials_left()
        return len(records) + len(self._pins_to_run(records)) + left

    def _wishes(
        self, evidence: Evidence, budget: Budget, seconds_left: float | None
    ) -> Iterator[Plan]:
        """Trials in the order in which they are wanted. The first that fits the time is run."""
        history = evidence.history
        yield from self._pins_to_run(evidence.records)
        in_vain = history.failed.sum() >= _MOST_FAILURES and not evidence.complete.any()
        if in_vain and self._spec.search.trials is None:
            return
        if budget.allows_search():
            plan = self._search_plan(evidence, seconds_left)
            if plan is not None:
                yield plan
            elif history.running.any() and not budget.confirming:
                return
        left = budget.confirmations_left()
        ready = budget.confirming or (~history.running).sum() >= _MOSTLY_IN * len(history)
        if left and ready and evidence.complete.any():
            yield from confirmation_plans(evidence, budget.confirming, left)
        elif left and not history.running.any():
            # There is nothing to confirm, so the trials set aside for it go on searching.
            yield from filter(None, [self._search_plan(evidence, seconds_left)])

    def _pins_to_run(self, records: Sequence[TrialRecord]) -> list[Plan]:
        done = [(record.recipe, record.seed) for record in records if record.stage == "pin"]
        plans = []
        for pin in self._spec.pins:
            recipe = self._spec.pinned_recipe(pin)
            seed = self._spec.search.seed if pin.seed is None else pin.seed
            if (recipe, seed) in done:
                done.remove((recipe, seed))
            else:
                params = self._space.params(recipe)
                plans.append(
                    Plan(stage="pin", recipe=recipe, seed=seed, params=params, name=pin.name)
                )
        return plans

    def _search_plan(self, evidence: Evidence, seconds_left: float | None) -> Plan | None:
        search, number, domain = self._spec.search, len(evidence.records), self._space.domain
        rng = np.random.default_rng(derive_seed(search.seed, "proposal", number))
        point = self._strategy(domain, evidence.history, rng, seconds_left)
        if point is None:
            return None
        params = domain.decode(point)
        return Plan(
            stage="search",
            recipe=self._space.recipe(params),
            seed=derive_seed(search.seed, "trial", number),
            params=params,
            prune_below=pruning_bars(evidence.records) if search.prune else (),
        )


def too_few_trials_warning(spec: Spec) -> str | None:
    """A warning if the search has fewer trials than unknowns, with half as many again for noise."""
    domain, search = RecipeSpace(spec).domain, spec.search
    choices = len(domain.groups)
    if not search.trials or not choices:
        return None
    searching = 1.5 * (choices + 1) + 2 * (domain.encoder_count - 1 + len(domain.settings))
    enough = math.ceil(searching / (1 - search.confirm))
    if search.trials >= enough:
        return None
    return (
        f"search.trials is {search.trials}, too few to tell the effects of "
        f"{choices} source{'s' * (choices != 1)} from noise. "
        f"Use {enough} or more, or list fewer sources."
    )


def pruning_bars(records: Sequence[TrialRecord]) -> tuple[float, ...]:
    """A bar for each fold but the last, well below where the better half of the trials stood.

    The margin is wide, because a pruned trial still uses its place and tells the model less.
    """
    means, scores = running_means(records)
    if len(scores) < _ENOUGH_TRIALS or means.shape[1] < 2:
        return ()
    better = scores >= np.median(scores)
    # How far a trial can still climb, on top of how much the better trials differ.
    climbs = (scores[:, None] - means).std(axis=0, ddof=1)
    margins = _DEVIATIONS * np.hypot(climbs, scores[better].std())
    bars = np.median(means[better], axis=0) - np.maximum(margins, _SMALLEST_MARGIN)
    return tuple(map(float, bars[:-1]))
