"""Finds where one set of predictions goes wrong: by category, by slice and row by row."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from pydantic import BaseModel
from scipy.special import stdtr, stdtrit

from taskpick.spaces.examples import Decoding, Examples, Predictions
from taskpick.spaces.kinds import Kind, MetricName
from taskpick.trainers.labels.label_type import Floats
from taskpick.trainers.labels.table import METRICS, decode, label_type
from taskpick.trainers.statistics.breakdown import (
    Category,
    ScaleBreakdown,
    break_down_scale,
    categories,
)
from taskpick.trainers.statistics.metrics import Answers
from taskpick.trainers.statistics.slice_effects import SliceEffect, TrialErrors, slice_effects
from taskpick.trainers.statistics.slices import Cut, cut
from taskpick.trainers.statistics.units import Units

_FALSE_CALLS = 0.1
"""When all rows are equally hard, the chance at most that any slice is called worse."""
_WORST_ROWS = 20


class Slice(BaseModel):
    by: str
    name: str
    text: str | None
    """Users' text: a column's value, or a cluster's words."""
    n: int
    score: float | None
    error: float
    low: float
    high: float
    """The error's 95% interval."""
    worse: bool
    """Whether the error is above the other rows', allowing for the number of slices."""
    effects: list[SliceEffect]
    """Of the sources that clearly change this error."""


class Mistake(BaseModel):
    row: int
    """Its position among the rows of its file, from 0."""
    texts: list[str]
    """Users' text."""
    gold: float | str
    predicted: float | str
    gold_probability: float | None = None
    """What the model gave the gold label; of several classes or tags, the least."""


class Analysis(BaseModel):
    kind: Kind
    n: int
    error: float
    """The mean over rows of the kind's error."""
    categories: dict[str, Category]
    scale: ScaleBreakdown | None
    slices: list[Slice]
    sources_tested: bool
    """Whether there were trials enough to look for `Slice.effects`."""
    worst: list[Mistake]

    def without_text(self) -> Self:
        slices = [each.model_copy(update={"text": None}) for each in self.slices]
        worst = [each.model_copy(update={"texts": []}) for each in self.worst]
        return self.model_copy(update={"slices": slices, "worst": worst})


def analyse(
    metric: MetricName,
    examples: Examples,
    answers: Answers,
    columns: Sequence[str] = (),
    trials: Sequence[TrialErrors] = (),
    outputs: Predictions | None = None,
) -> Analysis:
    """Analyse `answers`. Given the `outputs` behind them, the surest mistakes are the worst."""
    kind, gold, predicted = examples.kind, examples.gold, answers.labels
    errors, cuts = label_type(kind).row_errors(gold, predicted), cut(examples, columns)
    units, read = Units.of(examples), answers.read_by(metric)
    effects = slice_effects(trials, [each.rows for each in cuts], units)

    def measure(position: int, piece: Cut) -> Slice:
        score = METRICS[metric]([gold[i] for i in piece.rows], [read[i] for i in piece.rows])
        return Slice(
            by=piece.by,
            name=piece.name,
            text=piece.text,
            n=len(piece.rows),
            score=score if np.isfinite(score) else None,
            effects=effects[position] if effects else [],
            **_error_of(piece, errors, units, _FALSE_CALLS / len(cuts)),
        )

    chances, doubted = None, errors > 0
    if outputs is not None and not examples.form.is_score:
        chances = _gold_probabilities(examples, outputs)
        # A low threshold can agree with a label that the model finds unlikely.
        unweighted = decode(replace(examples, decoding=Decoding()), outputs)
        doubted |= label_type(kind).row_errors(gold, unweighted) > 0
    order = np.argsort(-errors if chances is None else chances, kind="stable")
    worst = order[doubted[order]][:_WORST_ROWS].tolist()
    return Analysis(
        kind=kind,
        n=len(gold),
        error=errors.mean(),
        categories=categories(kind, gold, predicted),
        scale=break_down_scale(gold, predicted, units) if examples.form.is_score else None,
        slices=[measure(position, piece) for position, piece in enumerate(cuts)],
        sources_tested=effects is not None,
        worst=[_mistake(examples, row, predicted[row], chances) for row in worst],
    )


def _error_of(piece: Cut, errors: Floats, units: Units, bar: float) -> dict[str, Any]:
    inside = np.isin(np.arange(len(errors)), piece.rows)
    # The variance of a mean over one unit, had the slice's errors been like all the others.
    overall = units.mean_variance(errors) * units.effective
    own, rest = units.take(inside), units.take(~inside)
    mean, freedom = errors[inside].mean(), own.freedom
    # A few rows can agree by chance, so a slice is never taken to vary less than the whole.
    variance = max(own.mean_variance(errors[inside]), overall / own.effective)
    reach = stdtrit(freedom, 0.975) * np.sqrt(variance)
    excess = (mean - errors[~inside].mean()) / np.sqrt(variance + overall / rest.effective + 1e-18)
    worse = bool(stdtr(freedom, -excess) < bar)
    return {"error": mean, "low": max(mean - reach, 0), "high": mean + reach, "worse": worse}


def _gold_probabilities(examples: Examples, outputs: Predictions) -> Floats:
    misses = np.abs(label_type(examples.kind).gold_columns(examples) - outputs).max(axis=1)
    points = [len(words) if examples.form.shape == "words" else 1 for words in examples.texts]
    return np.array([1 - row.max(initial=0) for row in np.split(misses, np.cumsum(points)[:-1])])


def _mistake(examples: Examples, row: int, predicted: Any, chances: Floats | None) -> Mistake:
    texts, cell = examples.texts[row], label_type(examples.kind).cell
    return Mistake(
        row=examples.row_numbers[row],
        texts=[" ".join(texts)] if texts and examples.form.shape == "words" else list(texts),
        gold=cell(examples.gold[row]),
        predicted=cell(predicted),
        gold_probability=None if chances is None else chances[row],
    )
