"""Breaks a score down as the papers do: by category, and by the parts of the scale."""

from collections import Counter

import numpy as np
from pydantic import BaseModel

from taskpick.spaces.kinds import Kind
from taskpick.trainers.labels.label_type import Floats, Labels
from taskpick.trainers.labels.scale import Scale
from taskpick.trainers.labels.table import label_type
from taskpick.trainers.statistics.intervals import Score, score_labels
from taskpick.trainers.statistics.units import Units

_FEWEST_TO_CORRELATE = 4


class Category(BaseModel):
    """A score range, a class or a span type."""

    n: int
    f1: float | None
    predicted_as: dict[str, int]


class Side(BaseModel):
    """The absolute errors on one side of the scale's midpoint."""

    n: int
    mean: float | None = None
    median: float | None = None


class ScaleBreakdown(BaseModel):
    middle_range: tuple[float, float]
    middle: Score
    """Pearson where gold is in the third or fourth fifth, as in Mahajan et al. (2020)."""
    outer: Score
    midpoint: float
    above: Side
    """As in Yang et al. (2020)."""
    below: Side
    """The midpoint included."""


def categories(kind: Kind, gold: Labels, predicted: Labels) -> dict[str, Category]:
    names, outcomes = label_type(kind).outcomes(gold, predicted)
    given = Counter(name for _, name in outcomes)
    became: dict[str, Counter[str]] = {name: Counter() for name in names}
    for wanted, found in outcomes:
        became[wanted][found] += 1

    def category(name: str, counts: Counter[str]) -> Category:
        either = 0 if name == label_type(kind).absent else counts.total() + given[name]
        f1 = 2 * counts[name] / either if either else None
        return Category(n=counts.total(), f1=f1, predicted_as=dict(sorted(counts.items())))

    return {name: category(name, counts) for name, counts in became.items()}


def break_down_scale(gold: Labels, predicted: Labels, units: Units) -> ScaleBreakdown:
    scale, wanted, found = Scale.of(gold), np.array(gold), np.array(predicted)
    middle, above = np.isin(scale.parts(gold), (2, 3)), wanted > scale.midpoint
    errors = np.abs(wanted - found)
    return ScaleBreakdown(
        middle_range=(scale.edges[2], scale.edges[4]),
        middle=_pearson(wanted[middle], found[middle], units.take(middle)),
        outer=_pearson(wanted[~middle], found[~middle], units.take(~middle)),
        midpoint=scale.midpoint,
        above=_side(errors[above]),
        below=_side(errors[~above]),
    )


def _pearson(gold: Floats, predicted: Floats, units: Units) -> Score:
    if len(gold) < _FEWEST_TO_CORRELATE:
        return Score(n=len(gold))
    return score_labels("pearson", list(gold), list(predicted), units)


def _side(errors: Floats) -> Side:
    if not len(errors):
        return Side(n=0)
    return Side(n=len(errors), mean=errors.mean(), median=float(np.median(errors)))
