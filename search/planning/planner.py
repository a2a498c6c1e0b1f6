"""Decides each next trial from the records: linear learners, pins, search, confirmation."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from taskpick.search.planning.budget import Budget
from taskpick.search.planning.confirmation import confirmation_plans
from taskpick.search.planning.linear import promoted_checkpoints
from taskpick.search.planning.stopping import has_choices, is_settled, nothing_fits, was_too_slow
from taskpick.search.sampling.evidence import Evidence, RecipeSpace, running_means
from taskpick.search.sampling.history import CostModel, History
from taskpick.search.sampling.score_model import ScoreModel
from taskpick.search.sampling.strategies import STRATEGIES
from taskpick.search.store.conditions import HeadStart
from taskpick.search.store.study import Plan, Provenance, TrialRecord
from taskpick.spaces.recipe import Recipe
from taskpick.spaces.seeds import derive_seed
from taskpick.spaces.spec.model import Spec

_MOST_FAILURES = 20
"""With only a time budget, a run ends once this many trials have failed and none has worked."""
_MOST_RECENT = 400
"""A proposal reads only this many trials, so that its cost stops growing. Findings read all."""
_PRIOR_WEIGHT = 0.5
_MORE_TIME = 1.5
_SHARE_FOR_A_CHECKPOINT = 0.7
_TRIES_FOR_A_MEMBER = 3
_MOSTLY_IN = 0.75
"""Finalists are not chosen until this share of the trials before them has ended."""
_ENOUGH_TRIALS = 5
_DEVIATIONS = 3.0
_SMALLEST_MARGIN = 0.02


class Planner:
    """Plans trials. It holds nothing that is not stored, so a run can be resumed or extended.

    `provenance` gives what is recorded of a recipe's trial besides the plan. Trials with a
    `retired` source cannot be shipped, so `member_from` asks for a complete trial with at least
    that number, whatever the budget. The `linear` recipes come first and on top of the budget. They
    say nothing about sources, so the sampler never sees them.
    """

    def __init__(
        self,
        spec: Spec,
        head_start: HeadStart | None = None,
        provenance: Callable[[Recipe], Provenance] | None = None,
        retired: Sequence[str] = (),
        member_from: int | None = None,
        linear: Sequence[Recipe] = (),
    ) -> None:
        self.space = RecipeSpace(spec, retired)
        self._spec = spec
        self._head_start = head_start or HeadStart()
        self._provenance = provenance
        self._member_from, self._linear = member_from, linear
        self._strategy = STRATEGIES[spec.search.strategy](self.space)

    def next(
        self, records: Sequence[TrialRecord], seconds_left: float | None, slots: int
    ) -> Plan | Literal["wait", "done"]:
        """Plan one trial. `records` is every trial in order, and `slots` run at once."""
        has_a_model = any(record.status in ("complete", "running") for record in records)
        owed = self._lacks_a_member(records)
        for plan in self._affordable(records, seconds_left, slots):
            # A pin runs as it is written, and a run must end with a model however late.
            is_sized = has_a_model and not owed and plan.stage != "pin"
            provenance = self._provenance and self._provenance(plan.recipe)
            allowed = self._allowed(plan.recipe, seconds_left) if is_sized else None
            return plan.model_copy(update={"provenance": provenance, "time_allowed": allowed})
        return "wait" if any(record.status == "running" for record in records) else "done"

    def expected_trials(
        self, records: Sequence[TrialRecord], seconds_left: float | None, slots: int
    ) -> int:
        """Estimate how many trials the run will have had at its end, pins included."""
        left = Budget(
            self._spec, _fine_tuned(records, seconds_left), seconds_left, slots
        ).trials_left()
        fixed = [*self._linear_to_run(records, seconds_left), *self._pins_to_run(records)]
        return len(records) + len(fixed) + left

    def _affordable(
        self, records: Sequence[TrialRecord], seconds_left: float | None, slots: int
    ) -> Iterator[Plan]:
        """Yield the trials that the budget allows, in the order in which they are wanted."""
        if seconds_left is None or seconds_left > 0 or not records:
            yield from self._linear_to_run(records, seconds_left)
        tuned = _fine_tuned(records, seconds_left)
        # The other strategies must see every trial, or they would try points again.
        is_model = self._spec.search.strategy == "model"
        recent = Evidence(self.space, tuned[-_MOST_RECENT:] if is_model else tuned)
        budget = Budget(self._spec, tuned, seconds_left, slots)
        costs = CostModel(self.space.domain, recent.history)
        owed = self._lacks_a_member(records)
        for plan in self._wishes(records, recent, budget, seconds_left):
            if owed or budget.fits(costs.seconds(recent.point(plan.recipe)[None])[0]):
                yield plan

    def _wishes(
        self,
        records: Sequence[TrialRecord],
        recent: Evidence,
        budget: Budget,
        seconds_left: float | None,
    ) -> Iterator[Plan]:

        def search() -> Plan | None:
            return self._search_plan(records, recent, seconds_left)

        def confirmations(left: int) -> Iterator[Plan]:
            tuned = _fine_tuned(records, seconds_left)
            whole = recent if len(recent.records) == len(tuned) else Evidence(self.space, tuned)
            return confirmation_plans(whole, budget.confirming, left)

        history = recent.history
        yield from self._pins_to_run(records)
        if budget.trials_left():
            yield from self._without_their_stages(records, recent.records)
            yield from self._from_checkpoints(records, recent.records)
        in_vain = history.failed.sum() >= _MOST_FAILURES and not recent.complete.any()
        if (in_vain and self._spec.search.trials is None) or nothing_fits(
            self._spec, recent.records
        ):
            return
        linear = (r.score for r in records if r.recipe.learner == "linear" and r.score is not None)
        settled = self._spec.search.stop_early and (is_settled(recent, max(linear, default=-1.0)))
        if settled and not has_choices(self._spec) and not self._lacks_a_member(records):
            return  # Confirmation compares sources, and there are none to choose among.
        if not settled and budget.allows_search():
            if plan := search():
                yield plan
            elif history.running.any() and not budget.confirming:
                return
        left = budget.confirmations_left()
        ready = budget.confirming or (~history.running).sum() >= _MOSTLY_IN * len(history)
        if left and ready and recent.complete.any():
            yield from confirmations(left)
        elif left and not history.running.any():
            # There is nothing to confirm, so the trials set aside for it go on searching.
            yield from filter(None, [search()])
        elif ready and recent.complete.any() and budget.has_time_to_spare():
            yield from confirmations(1) if budget.may_confirm() else filter(None, [search()])
        if self._lacks_a_member(records):
            plain = self.space.recipe(self.space.domain.decode(self.space.domain.smallest(0)))
            yield (
                self._best_less_retired(recent, _next_number(records))
                or search()
                or self._plan(plain, _next_number(records))
            )

    def _without_their_stages(
        self, records: Sequence[TrialRecord], tuned: Sequence[TrialRecord]
    ) -> Iterator[Plan]:
        """Plan each trial that was too slow once more, with no source that it can do without."""
        required = [name for name, source in self._spec.sources.items() if source.required]
        for record in filter(was_too_slow, tuned):
            plain = self.space.with_sources(record.recipe, required)
            if all(each.recipe != plain for each in tuned):
                yield self._plan(plain, _next_number(records))

    def _from_checkpoints(
        self, records: Sequence[TrialRecord], tuned: Sequence[TrialRecord]
    ) -> Iterator[Plan]:
        """Plan one fine-tuning of each checkpoint that led the frozen pass.

        They are larger than the candidate encoders, whose first trials must not wait for them.
        """
        spec, tried = self._spec, {record.recipe.encoder_label for record in tuned}
        if not tried.issuperset(self.space.encoders):
            return
        required = [name for name, source in spec.sources.items() if source.required]
        for encoder in promoted_checkpoints(spec, records):
            if encoder.label not in tried:
                alike = encoder.model_copy(update={"refit": spec.encoders[0].refit})
                yield self._plan(spec.recipe(alike, required), _next_number(records))

    def _allowed(self, recipe: Recipe, seconds_left: float | None) -> float | None:
        """A frozen pass that the user did not ask for may not take most of the run."""
        automatic = {each.name for each in self._spec.checkpoints if each.automatic}
        is_extra = recipe.learner == "linear" and recipe.encoder in automatic
        return seconds_left and seconds_left * (_SHARE_FOR_A_CHECKPOINT if is_extra else 1)

    def _best_less_retired(self, evidence: Evidence, number: int) -> Plan | None:
        """Plan the safest trial that could be shipped. The sampler would rather explore."""
        failed = [record.recipe for record in evidence.records if record.status == "failed"]
        complete = [record for record in evidence.records if record.status == "complete"]
        for record in sorted(complete, key=lambda each: -(each.score or 0.0)):
            current = set(record.recipe.sources) - self.space.retired
            recipe = self.space.with_sources(record.recipe, current)
            is_drawable = self.space.params(recipe) and recipe not in failed
            if is_drawable and self.space.domain.allows(evidence.point(recipe)):
                return self._plan(recipe, number)
        return None

    def _lacks_a_member(self, records: Sequence[TrialRecord]) -> bool:
        if self._member_from is None:
            return False
        since = [record.status for record in records[self._member_from :]]
        return len(since) < _TRIES_FOR_A_MEMBER and not {"complete", "running"} & set(since)

    def _linear_to_run(
        self, records: Sequence[TrialRecord], seconds_left: float | None
    ) -> list[Plan]:
        done = [
            each.recipe
            for each in records
            if not _may_fit_now(each, self._allowed(each.recipe, seconds_left))
        ]
        wanted = (recipe for recipe in self._linear if recipe not in done)
        return [Plan(stage="linear", recipe=each, seed=self._spec.search.seed) for each in wanted]

    def _pins_to_run(self, records: Sequence[TrialRecord]) -> list[Plan]:
        done = [(record.recipe, record.seed) for record in records if record.stage == "pin"]
        plans = []
        for pin in self._spec.pins:
            recipe = self._spec.pinned_recipe(pin)
            seed = self._spec.search.seed if pin.seed is None else pin.seed
            if (recipe, seed) in done:
                done.remove((recipe, seed))
            else:
                params = self.space.params(recipe)
                plans.append(
                    Plan(stage="pin", recipe=recipe, seed=seed, params=params, name=pin.name)
                )
        return plans

    def _search_plan(
        self, records: Sequence[TrialRecord], recent: Evidence, seconds_left: float | None
    ) -> Plan | None:
        search, number, domain = self._spec.search, _next_number(records), self.space.domain
        for recipe, seed in self._head_start.first:
            is_allowed = domain.allows(recent.point(recipe))
            if is_allowed and all(record.recipe != recipe for record in records):
                return self._plan(recipe, number, seed)
        rng = np.random.default_rng(derive_seed(search.seed, "proposal", number))
        history = recent.history
        if self._head_start.prior and search.strategy == "model":
            history = history.joined(self._prior(recent))
        point = self._strategy(domain, history, rng, seconds_left)
        if point is None:
            return None
        params = domain.decode(point)
        is_owed = self._lacks_a_member(records)
        return Plan(
            stage="search",
            recipe=self.space.recipe(params),
            seed=derive_seed(search.seed, "trial", number),
            params=params,
            prune_below=pruning_bars(recent.records) if search.prune and not is_owed else (),
        )

    def _plan(self, recipe: Recipe, number: int, seed: int | None = None) -> Plan:
        seed = derive_seed(self._spec.search.seed, "trial", number) if seed is None else seed
        return Plan(stage="search", recipe=recipe, seed=seed, params=self.space.params(recipe))

    def _prior(self, evidence: Evidence) -> History:
        """Present an earlier run's scores as trials that count for less.

        More labels raise every score, so each encoder's are moved to the level of this run's. Only
        proposals see them: the findings rest on this run's trials alone.
        """
        domain, own = self.space.domain, evidence.history
        known = [(r, score) for r, score in self._head_start.prior if self.space.params(r)]
        points = np.array([evidence.point(recipe) for recipe, _ in known]).reshape(-1, domain.width)
        scores, count = np.array([score for _, score in known]), len(known)
        weights, unknown = np.full(count, _PRIOR_WEIGHT), np.full(count, np.nan)
        prior = History(points, scores, weights, np.zeros(count, dtype=bool), unknown)
        inside = own.scored & np.isin(domain.encoders(own.points), domain.encoders(points))
        if not inside.any():
            return prior
        gaps = own.scores[inside] - ScoreModel(domain, prior).predict(own.points[inside])
        encoders = domain.encoders(own.points[inside])
        by_encoder = {each: np.median(gaps[encoders == each]) for each in set(encoders)}
        shifts = [by_encoder.get(each, np.median(gaps)) for each in domain.encoders(points)]
        return replace(prior, scores=scores + shifts)


def _fine_tuned(records: Sequence[TrialRecord], seconds_left: float | None) -> list[TrialRecord]:
    """Keep the trials that the sampler and the budget count."""
    tuned = (record for record in records if record.recipe.learner == "fine_tuning")
    return [record for record in tuned if not _may_fit_now(record, seconds_left)]


def _may_fit_now(record: TrialRecord, seconds_left: float | None) -> bool:
    """Say whether a trial gave up under a budget that has since been raised."""
    return was_too_slow(record) and (
        seconds_left is None or seconds_left > _MORE_TIME * max(record.time_allowed or 0, 1)
    )


def _next_number(records: Sequence[TrialRecord]) -> int:
    """Give the number that seeds the next trial, which linear learners have no say in."""
    return sum(record.stage != "linear" for record in records)


def too_few_trials_warning(spec: Spec) -> str | None:
    """Warn if the search has fewer trials than unknowns, with half as many again for noise."""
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
        f"Use {enough} or more, or let search.screen=always choose among them."
    )


def pruning_bars(records: Sequence[TrialRecord]) -> tuple[float, ...]:
    """Set a bar for each fold but the last, well below where the better half of the trials stood.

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
