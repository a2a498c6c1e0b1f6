"""Finds which sources change the error in which slices, from the trials' errors on each row."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from scipy.special import stdtr, stdtrit

from taskpick.trainers.labels.label_type import Floats
from taskpick.trainers.statistics.units import Units

_FALSE_CALLS = 0.1
"""When no source matters, the chance at most that any is said to move any slice."""
_FEWEST_SPARE_TRIALS = 3


class SliceEffect(BaseModel):
    """The change in a slice's error from adding a source, with its 95% interval."""

    source: str
    mean: float
    low: float
    high: float


@dataclass(frozen=True)
class TrialErrors:
    sources: Sequence[str]
    """Those that the trial used."""
    setup: Hashable
    """Trials are compared only with those of the same setup."""
    errors: Floats


def slice_effects(
    trials: Sequence[TrialErrors], slices: Sequence[NDArray[np.intp]], units: Units
) -> list[list[SliceEffect]] | None:
    """List each slice's effects beyond noise, or return `None` if trials cannot tell sources apart.

    Least squares over trials gives each effect. Its variance is that between seeds plus that
    between units, and the bar allows for every pair of slice and source (Bonferroni).
    """
    switches = _switches(trials)
    setups = [[trial.setup == setup for trial in trials] for setup in {t.setup for t in trials}]
    if not (switches and slices):
        return None
    design = np.array([*switches.values(), *setups], np.float64).T
    solver = np.linalg.pinv(design, rtol=1e-9)
    separable = np.isclose(np.diag(solver @ design), 1)
    weights = {name: solver[i] for i, name in enumerate(switches) if separable[i]}
    spare = len(trials) - int(np.linalg.matrix_rank(design))
    if not weights or spare < _FEWEST_SPARE_TRIALS:
        return None
    errors = np.array([trial.errors for trial in trials])
    bar = _FALSE_CALLS / (len(weights) * len(slices))

    def effects(rows: NDArray[np.intp]) -> Iterator[SliceEffect]:
        means, own = errors[:, rows].mean(axis=1), units.take(rows)
        noise = ((means - design @ solver @ means) ** 2).sum() / spare
        for name, weight in weights.items() if len(own) > 1 else ():
            changes = weight @ errors[:, rows]
            seeds, luck = noise * (weight @ weight), own.mean_variance(changes)
            if (variance := seeds + luck) < 1e-18:
                continue
            freedom = variance**2 / (seeds**2 / spare + luck**2 / own.freedom)
            mean, deviation = changes.mean(), np.sqrt(variance)
            if 2 * stdtr(freedom, -abs(mean) / deviation) < bar:
                reach = stdtrit(freedom, 0.975) * deviation
                yield SliceEffect(source=name, mean=mean, low=mean - reach, high=mean + reach)

    return [sorted(effects(rows), key=lambda effect: effect.mean) for rows in slices]


def _switches(trials: Sequence[TrialErrors]) -> dict[str, tuple[bool, ...]]:
    """Say which trials used each source. Sources only ever used together count as one."""
    together: dict[tuple[bool, ...], list[str]] = {}
    for name in dict.fromkeys(name for trial in trials for name in trial.sources):
        together.setdefault(tuple(name in trial.sources for trial in trials), []).append(name)
    return {"+".join(names): used for used, names in together.items()}
