"""Turns the trials of a learning curve into points, forecasts and an answer.

Every figure is computed on the scores as measured and on many draws of them. A draw resamples the
validation rows, and adds the spread between repeats. Its middle 90% is the interval.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from taskpick.search.store.curve import Curve, Forecast, Line, Point, Worth
from taskpick.search.store.findings import Difference
from taskpick.spaces.errors import RunError
from taskpick.spaces.examples import Predictions
from taskpick.spaces.recipe import Recipe
from taskpick.spaces.search_data import SearchData
from taskpick.trainers.labels.label_type import Floats
from taskpick.trainers.labels.table import METRICS
from taskpick.trainers.statistics.growth import extend, rows_to_reach
from taskpick.trainers.statistics.metrics import weighted_scores
from taskpick.trainers.statistics.units import Units

_DRAWS = 1000
_FACTORS = (2, 4)
_MOST_FACTOR = 10
"""The curve is not followed beyond this many times the run's rows."""
_SMALL_GAIN = 0.01


class Measured(NamedTuple):
    with_sources: bool
    rows: int
    repeat: int
    predictions: Predictions | None
    """For `SearchData.scored`; `None` if training collapsed or diverged."""


@dataclass(frozen=True)
class _Arm:
    rows: Floats
    scores: Floats
    """(1 + draws, sizes). The first row is the scores as measured."""
    sample_luck: Floats
    """(1 + draws,). How far the score would move with another sample of training rows."""

    def reaches(self, rows: int) -> bool:
        """Say whether a slope can be fitted that ends at this size."""
        return len(self.rows) > 1 and self.rows[-1] == rows


def draw_curve(recipe: Recipe, data: SearchData, measured: Sequence[Measured]) -> Curve:
    if all(each.predictions is None for each in measured):
        raise RunError("every training of the curve collapsed or diverged, so there is no curve.")
    rows, repeats = len(data.train), 1 + max(each.repeat for each in measured)
    bare, helped = (
        _arm(data, [each for each in measured if each.with_sources == flag], repeats)
        for flag in (False, True)
    )
    worth = None
    if bare.reaches(rows) and helped.reaches(rows):
        needed = rows_to_reach(bare.rows, bare.scores, helped.scores[:, -1], _MOST_FACTOR * rows)
        worth = Worth(**_spread((needed - rows).round(), "mean"), limit=(_MOST_FACTOR - 1) * rows)
    with_sources, without = _line(helped, rows) if recipe.sources else None, _line(bare, rows)
    sentences = [_label_more(with_sources or without, rows, METRICS[data.metric].title)]
    sentences.append(_worth_in_words(recipe, worth))
    if failed := sum(each.predictions is None for each in measured):
        sentences.append(
            f"{failed} of {len(measured)} trainings collapsed or diverged and are left out, which "
            "flatters their points."
        )
    return Curve(
        metric=data.metric,
        recipe=recipe,
        rows=rows,
        sizes=sorted({each.rows for each in measured}),
        repeats=repeats,
        with_sources=with_sources,
        without_sources=without,
        worth=worth,
        answer=" ".join(sentences),
    )


def _arm(data: SearchData, measured: Sequence[Measured], repeats: int) -> _Arm:
    """Average the repeats at each size. All sizes and both arms share their draws."""
    units = Units.of(data.scored)
    weights = np.vstack([np.ones(len(data.scored)), units.resample(_DRAWS, seed=0)])
    luck = np.random.default_rng(0).normal(size=(1 + _DRAWS, repeats + 1))
    luck[0] = 0
    by_size: dict[int, dict[int, Floats]] = {}
    for _, rows, repeat, predictions in sorted(measured, key=lambda each: each.rows):
        if predictions is not None:
            scores = weighted_scores(data.metric, data.scored, predictions, weights)
            shifts = units.stretch * np.nan_to_num(scores - scores[0])
            by_size.setdefault(rows, {})[repeat] = scores[0] + shifts
    columns, variances = [], []
    for size, by_repeat in by_size.items():
        scores, done = np.array([*by_repeat.values()]), len(by_repeat)
        deviations = (scores[:, 0] - scores[:, 0].mean()) / np.sqrt(max(done * (done - 1), 1))
        columns.append(scores.mean(axis=0) + luck[:, [*by_repeat]] @ deviations)
        if size < len(data.train) and done > 1:
            # Parts of m rows out of n vary n / m - 1 times as much as fresh samples of n would.
            variances.append(scores[:, 0].var(ddof=1) / (len(data.train) / size - 1))
    sample_luck = luck[:, -1] * np.sqrt(np.mean(variances or [0.0]))
    return _Arm(np.array([*by_size], np.float64), np.array(columns).T.clip(-1, 1), sample_luck)


def _line(arm: _Arm, rows: int) -> Line:
    points = [
        Point(rows=size, **_spread(scores, "score"))
        for size, scores in zip(arm.rows, arm.scores.T, strict=True)
    ]
    forecast = []
    for factor in _FACTORS if arm.reaches(rows) else ():
        scores = (extend(arm.rows, arm.scores, factor * rows) + arm.sample_luck).clip(-1, 1)
        gain = Difference(**_spread(scores - arm.scores[:, -1], "mean"))
        forecast.append(Forecast(rows=factor * rows, gain=gain, **_spread(scores, "score")))
    return Line(points=points, forecast=forecast)


def _spread(values: Floats, name: str) -> dict[str, Any]:
    low, high = np.percentile(values[1:], [5, 95])
    return {name: values[0], "low": min(low, values[0]), "high": max(high, values[0])}


def _label_more(line: Line, rows: int, metric: str) -> str:
    if not line.forecast:
        return "Too few sizes could be trained to say whether more labels would help."
    doubled = line.forecast[0]
    gain = doubled.gain
    if gain.high < _SMALL_GAIN:
        verdict = "More labels would add little"
    elif gain.low > 0:
        verdict = "More labels should help"
    else:
        verdict = "It is unclear whether more labels would help"
    return (
        f"{verdict}: going from {rows:,} training rows to {doubled.rows:,} is forecast to change "
        f"{metric} by {gain.mean:+.3f} (90% interval {gain.low:+.3f} to {gain.high:+.3f})."
    )


def _worth_in_words(recipe: Recipe, worth: Worth | None) -> str:
    if not recipe.sources:
        return "The recommended recipe has no sources to weigh against labels."
    if worth is None:
        return "Too few sizes could be trained to say what the sources are worth."
    mean, low, high = (
        f"at least {worth.limit:,}" if value >= worth.limit else f"{value:,.0f}"
        for value in (worth.mean, worth.low, worth.high)
    )
    doubt = ", so they may be worth none" if worth.low <= 0 else ""
    return (
        f"The sources ({', '.join(recipe.sources)}) are worth {mean} more labelled rows "
        f"(90% interval {low} to {high}){doubt}."
    )
