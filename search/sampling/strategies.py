"""Defines the strategies that choose the next point, under their names in the spec."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Protocol

import numpy as np
import optuna
from optuna.samplers import BaseSampler, GPSampler, TPESampler
from optuna.trial import TrialState, create_trial

from taskpick.search.sampling.domain import Axis, Domain, Floats, Number
from taskpick.search.sampling.evidence import RecipeSpace
from taskpick.search.sampling.history import History
from taskpick.search.sampling.proposal import propose


class Strategy(Protocol):
    def __call__(
        self, domain: Domain, history: History, rng: np.random.Generator, seconds_left: float | None
    ) -> Floats | None:
        """Return an allowed point, or `None` if there is none until more scores come in."""


def random_point(
    domain: Domain, history: History, rng: np.random.Generator, seconds_left: float | None
) -> Floats:
    """Draw a point, and repeat one only when new ones are hard to find."""
    points = domain.random(256, rng, range(domain.encoder_count))
    return np.asarray(points[history.repeats(points).argmin()])


def exhaustive(
    domain: Domain, history: History, rng: np.random.Generator, seconds_left: float | None
) -> Floats | None:
    """Try every point once, smaller subsets first. A numeric range gives its ends and middle."""
    points = _every_point(domain)
    while batch := list(itertools.islice(points, 256)):
        if (untried := _untried(history, np.array(batch))) is not None:
            return untried
    return None


def iterative(
    domain: Domain, history: History, rng: np.random.Generator, seconds_left: float | None
) -> Floats | None:
    """Add or remove a source, and keep the change if it scores more (Mahajan et al. 2020).

    It starts from each encoder with no sources, and ends when no single change is left to try.
    """
    starts = np.array([domain.smallest(encoder) for encoder in range(domain.encoder_count)])
    if (start := _untried(history, starts)) is not None:
        return start
    rows = np.flatnonzero(history.scored & domain.allows(history.points))
    best = history.points[rows[history.scores[rows].argmax()]] if len(rows) else starts[0]
    # Each trial takes up the list where the last left off, so that every source gets its turn.
    return _untried(history, np.roll(domain.neighbours(best), len(starts) - len(history), axis=0))


class OptunaStrategy:
    """Runs one of Optuna's samplers on a study in memory that follows the history."""

    def __init__(self, sampler: Callable[..., BaseSampler], space: RecipeSpace) -> None:
        self._sampler, self._distributions = sampler, space.distributions
        self._study = optuna.create_study(direction="maximize")
        self._told: set[int] = set()

    def __call__(
        self, domain: Domain, history: History, rng: np.random.Generator, seconds_left: float | None
    ) -> Floats:
        inside = history.scored & (domain.encoders(history.points) < domain.encoder_count)
        for row in sorted({*np.flatnonzero(inside).tolist()} - self._told):
            params, value = domain.decode(history.points[row]), float(history.scores[row])
            trial = create_trial(params=params, distributions=self._distributions, value=value)
            self._study.add_trial(trial)
            self._told.add(row)
        self._study.sampler = self._sampler(seed=int(rng.integers(2**31)))
        asked = self._study.ask(self._distributions)
        self._study.tell(asked, state=TrialState.FAIL)
        point = domain.repair(np.array(domain.encode(asked.params)), rng)
        # The study holds only scored trials, so it cannot know these two reasons to look elsewhere.
        if np.isclose(history.points[history.running | history.failed], point).all(axis=1).any():
            return random_point(domain, history, rng, seconds_left)
        return point


STRATEGIES: dict[str, Callable[[RecipeSpace], Strategy]] = {
    "model": lambda _: propose,
    "tpe": partial(OptunaStrategy, TPESampler),
    "gp": partial(OptunaStrategy, GPSampler),
    "random": lambda _: random_point,
    "exhaustive": lambda _: exhaustive,
    "iterative": lambda _: iterative,
}


def _untried(history: History, points: Floats) -> Floats | None:
    untried = points[history.repeats(points) == 0]
    return untried[0] if len(untried) else None


def _every_point(domain: Domain) -> Iterator[Floats]:
    grids = [range(domain.encoder_count), *(_coarse(axis) for axis in domain.settings)]
    room = int(domain.limit - domain.required.sum())
    for count in range(min(len(domain.groups), room) + 1):
        for groups in itertools.combinations(domain.groups, count):
            switches = sum(groups, domain.required)
            if switches.sum() <= domain.limit:
                yield from (np.append(switches, rest) for rest in itertools.product(*grids))


def _coarse(axis: Axis) -> Floats:
    grid = axis.grid()
    return np.unique(grid[[0, (len(grid) - 1) // 2, -1]]) if isinstance(axis, Number) else grid
