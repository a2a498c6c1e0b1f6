"""Chooses the recipes to rerun on fresh seeds: the finalists, and three baselines."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from taskpick.search.sampling.evidence import NEGLIGIBLE, Evidence
from taskpick.search.sampling.proposal import leaders, leanest
from taskpick.search.store.findings import ALL_SOURCES, BEST_SINGLE, FINALIST, NO_SOURCES
from taskpick.search.store.study import Plan, TrialRecord
from taskpick.spaces.recipe import Recipe
from taskpick.spaces.seeds import derive_seed


def confirmation_plans(
    evidence: Evidence, started: Sequence[TrialRecord], left: int
) -> Iterator[Plan]:
    """Yield the trials that could come next, most wanted first. `left` more are affordable.

    Every recipe runs once before any runs again, and the recipes of a round share its seed.
    """
    first = started[0].number if started else len(evidence.records)

    def plan(role: str | None, recipe: Recipe, round_number: int) -> Plan:
        seed = derive_seed(evidence.space.spec.search.seed, "confirm", first, round_number)
        params = evidence.space.params(recipe)
        return Plan(stage="confirm", recipe=recipe, seed=seed, params=params, name=role)

    current = (each for each in started if evidence.space.retired.isdisjoint(each.recipe.sources))
    slate = {record.name: record.recipe for record in current}
    newcomers = _newcomers(evidence, slate, len(started) + left)[:left]
    if any(record.status == "running" and record.stage != "confirm" for record in evidence.records):
        # These two hardly depend on the scores that are still to come, so they go first.
        newcomers.sort(key=lambda entry: entry[0] not in (NO_SOURCES, ALL_SOURCES))
    yield from (plan(role, recipe, 0) for role, recipe in newcomers)
    runs = Counter(record.name for record in started)
    for role in sorted(slate, key=lambda role: (runs[role], not str(role).startswith(FINALIST))):
        yield plan(role, slate[role], runs[role])


def _newcomers(
    evidence: Evidence, slate: dict[str | None, Recipe], trials: int
) -> list[tuple[str, Recipe]]:
    """Fill the roles that are still open, in order of need. No recipe takes two."""
    finalists = _finalists(evidence)
    best = slate.get(f"{FINALIST} 1", finalists[0])
    wishes = {f"{FINALIST} 1": [best], **_baselines(evidence, best)}
    wishes |= {f"{FINALIST} {rank}": finalists for rank in range(2, min(2 + trials // 12, 4) + 1)}
    taken, found = list(slate.values()), []
    for role, recipes in wishes.items():
        recipe = next((recipe for recipe in recipes if recipe not in taken), None)
        if role not in slate and recipe is not None:
            taken.append(recipe)
            found.append((role, recipe))
    return found


def _finalists(evidence: Evidence) -> list[Recipe]:
    """List the model's choice, tried or not, then the tried recipes that it rates highest."""
    model, space, ranked = evidence.model, evidence.space, evidence.ranked()
    finalists = [evidence.records[row].recipe for row in ranked[:100]]
    for best in leaders(model, evidence.history)[:1]:
        choice = space.recipe(space.domain.decode(leanest(model, best, NEGLIGIBLE)))
        own, tried = model.predict(np.array([best, evidence.history.points[ranked[0]]]))
        finalists.insert(int(tried > own + 1e-9), choice)
    return finalists


def _baselines(evidence: Evidence, best: Recipe) -> dict[str, list[Recipe]]:
    """Make the baselines, each with the best recipe's encoder and settings."""
    space, names = evidence.space, list(evidence.space.spec.sources)
    subsets = {NO_SOURCES: [], ALL_SOURCES: names}
    if names:
        points = np.tile(evidence.point(best), (len(names), 1))
        space.domain.switches(points)[:] = np.eye(len(names), len(space.sources))
        subsets[BEST_SINGLE] = [names[evidence.model.predict(points).argmax()]]
    return {role: [space.with_sources(best, subset)] for role, subset in subsets.items()}
