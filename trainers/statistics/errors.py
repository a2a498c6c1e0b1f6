"""Defines what counts as an error for each type of label."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from taskpick.spaces.kinds import KINDS, Kind, LabelType
from taskpick.trainers.statistics.metrics import Floats, Labels, spans
from taskpick.trainers.statistics.scale import Scale

NO_SPAN = "(no span)"
Outcomes = tuple[list[str], list[tuple[str, str]]]
"""The categories in order, and each item's gold and predicted one."""


@dataclass(frozen=True)
class ErrorMeasure:
    title: str
    by_row: Callable[[Labels, Labels], Floats]
    category: str
    """What the papers' F1 is taken over."""
    outcomes: Callable[[Labels, Labels], Outcomes]
    rows_have_categories: bool = True


def _distances(gold: Labels, predicted: Labels) -> Floats:
    return np.abs(np.array(gold, np.float64) - predicted)


def _misses(gold: Labels, predicted: Labels) -> Floats:
    return np.array([g != p for g, p in zip(gold, predicted, strict=True)], np.float64)


def _missed_words(gold: Labels, predicted: Labels) -> Floats:
    rows = zip(gold, predicted, strict=True)
    return np.array([_misses(g, p).sum() / max(len(g), 1) for g, p in rows])


def _ranges(gold: Labels, predicted: Labels) -> Outcomes:
    scale = Scale.of(gold)
    names, parts = scale.names, zip(scale.parts(gold), scale.parts(predicted), strict=True)
    return names, [(names[g], names[p]) for g, p in parts]


def _classes(gold: Labels, predicted: Labels) -> Outcomes:
    return sorted({*gold, *predicted}), list(zip(gold, predicted, strict=True))


def _span_types(gold: Labels, predicted: Labels) -> Outcomes:
    """Pair gold and predicted spans, which meet only where both ends agree."""
    met = []
    for tags in zip(gold, predicted, strict=True):
        wanted, found = ({(start, end): name for start, end, name in spans(t)} for t in tags)
        met += [(wanted.get(at, NO_SPAN), found.get(at, NO_SPAN)) for at in wanted | found]
    return [*sorted({name for pair in met for name in pair} - {NO_SPAN}), NO_SPAN], met


_MEASURES: dict[LabelType, ErrorMeasure] = {
    "score": ErrorMeasure("mean absolute error", _distances, "score range", _ranges),
    "class": ErrorMeasure("error rate", _misses, "class", _classes),
    "tags": ErrorMeasure("word error rate", _missed_words, "span type", _span_types, False),
}


def error_measure(kind: Kind) -> ErrorMeasure:
    return _MEASURES[KINDS[kind].label]
