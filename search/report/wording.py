"""Figures as words, the same in the terminal and in the report."""

from collections.abc import Iterator
from typing import Protocol

from taskpick.search.store.findings import Entry
from taskpick.trainers.statistics.analysis import Analysis, Slice
from taskpick.trainers.statistics.breakdown import ScaleBreakdown, Side
from taskpick.trainers.statistics.errors import error_measure
from taskpick.trainers.statistics.intervals import Score

_SLICES_NAMED = 3


class Change(Protocol):
    @property
    def mean(self) -> float: ...
    @property
    def low(self) -> float: ...
    @property
    def high(self) -> float: ...


def figure(value: float | None, places: int = 3) -> str:
    return "-" if value is None else f"{value:.{places}f}"


def label(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:.{max(3, len(str(int(value))))}g}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def change(each: Change) -> str:
    return f"{each.mean:+.3f} ({each.low:+.3f} to {each.high:+.3f})"


def score_in_full(score: Score, places: int = 3) -> str:
    rows = count(score.n, "row")
    if score.score is None:
        return f"none, for lack of labels or of variation ({rows})"
    value, low, high = (figure(each, places) for each in (score.score, score.low, score.high))
    return f"{value} (95% interval {low} to {high}, {rows})"


def model_in_brief(model: Entry) -> str:
    trials = f"trial{'s' * (len(model.trials) > 1)} {', '.join(map(str, model.trials))}"
    if len(model.trials) > 1 or model.features:
        features = f" with {', '.join(model.features)} features" if model.features else ""
        trials = f"an ensemble ({model.combiner.replace('_', ' ')}) of {trials}{features}"
    return f"{trials} ({count(model.transformers, 'transformer')})"


def slice_name(each: Slice) -> str:
    return each.text or each.name


def where_it_fails(analysis: Analysis) -> str:
    title = error_measure(analysis.kind).title
    overall = f"The {title} is {analysis.error:.3f}"
    worse = sorted((each for each in analysis.slices if each.worse), key=lambda each: -each.error)
    if not worse:
        return f"{overall}, and no slice is clearly worse than the rest."
    named = (_slice_in_brief(each) for each in worse[:_SLICES_NAMED])
    return f"{overall}, and clearly higher for {'; '.join(named)}."


def _slice_in_brief(each: Slice) -> str:
    name = f'"{each.text}"' if each.text else each.name
    helping = [move.source for move in each.moves if move.mean < 0]
    hint = f", lowered by {' and '.join(helping)}" if helping else ""
    return f"{each.by} {name} (error {each.error:.3f}{hint})"


def scale_lines(scale: ScaleBreakdown) -> Iterator[tuple[str, str]]:
    low, high = scale.middle_range
    yield f"Pearson in the middle range, [{low:g}, {high:g})", score_in_full(scale.middle)
    yield "Pearson in the outer ranges", score_in_full(scale.outer)
    yield f"Absolute error where gold is above {scale.midpoint:g}", _side(scale.above)
    yield f"Absolute error where gold is {scale.midpoint:g} or below", _side(scale.below)


def _side(side: Side) -> str:
    return f"mean {figure(side.mean)}, median {figure(side.median)} ({count(side.n, 'row')})"
