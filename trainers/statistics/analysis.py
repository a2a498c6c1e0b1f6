"""Finds where one set of predictions goes wrong: by category, by slice and row by row."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from pydantic import BaseModel
from scipy.special import stdtr, stdtrit

from taskpick.spaces.examples import Examples
from taskpick.spaces.kinds import Kind, MetricName
from taskpick.trainers.labels.label_type import Floats, Labels
from taskpick.trainers.labels.table import METRICS, label_type
from taskpick.trainers.statistics.breakdown import (
    Category,
    ScaleBreakdown,
    break_down_scale,
    categories,
)
from taskpick.trainers.statistics.metrics import as_labels
from taskpick.trainers.statistics.slice_effects import Move, TrialErrors, source_moves
from taskpick.trainers.statistics.slices import Cut, cut

_FALSE_CALLS = 0.1
"""When all rows are equally hard, the chance at most that any slice is called worse."""
_WORST_ROWS = 10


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
    moves: list[Move]


class Mistake(BaseModel):
    row: int
    """Its position among the rows of its file, from 0."""
    texts: list[str]
    """Users' text."""
    gold: float | str
    predicted: float | str


class Analysis(BaseModel):
    kind: Kind
    n: int
    error: float
    """The mean over rows of the kind's error."""
    categories: dict[str, Category]
    scale: ScaleBreakdown | None
    slices: list[Slice]
    sources_tested: bool
    """Whether there were trials enough to look for `Slice.moves`."""
    worst: list[Mistake]

    def without_text(self) -> Self:
        slices = [each.model_copy(update={"text": None}) for each in self.slices]
        worst = [each.model_copy(update={"texts": []}) for each in self.worst]
        return self.model_copy(update={"slices": slices, "worst": worst})


def analyse(
    metric: MetricName,
    examples: Examples,
    answers: Labels,
    columns: Sequence[str] = (),
    trials: Sequence[TrialErrors] = (),
) -> Analysis:
    """Analyse `answers`, which hold for each row of `examples` what `metric` reads."""
    kind, gold, predicted = examples.kind, examples.gold, as_labels(answers)
    errors, cuts = label_type(kind).row_errors(gold, predicted), cut(examples, columns)
    moves = source_moves(trials, [each.rows for each in cuts])

    def measure(position: int, piece: Cut) -> Slice:
        score = METRICS[metric]([gold[i] for i in piece.rows], [answers[i] for i in piece.rows])
        return Slice(
            by=piece.by,
            name=piece.name,
            text=piece.text,
            n=len(piece.rows),
            score=score if np.isfinite(score) else None,
            moves=moves[position] if moves else [],
            **_error_of(piece, errors, _FALSE_CALLS / len(cuts)),
        )

    worst = [int(row) for row in np.argsort(-errors, kind="stable")[:_WORST_ROWS] if errors[row]]
    return Analysis(
        kind=kind,
        n=len(gold),
        error=errors.mean(),
        categories=categories(kind, gold, predicted),
        scale=break_down_scale(gold, predicted) if examples.form.is_score else None,
        slices=[measure(position, piece) for position, piece in enumerate(cuts)],
        sources_tested=moves is not None,
        worst=[_mistake(examples, row, predicted[row]) for row in worst],
    )


def _error_of(piece: Cut, errors: Floats, bar: float) -> dict[str, Any]:
    own, rest = errors[piece.rows], np.delete(errors, piece.rows)
    mean, overall, freedom = own.mean(), errors.var(ddof=1), len(own) - 1
    # A few rows can agree by chance, so a slice is never taken to vary less than the whole.
    variance = max(own.var(ddof=1), overall) / len(own)
    reach = stdtrit(freedom, 0.975) * np.sqrt(variance)
    excess = (mean - rest.mean()) / np.sqrt(variance + overall / len(rest) + 1e-18)
    worse = bool(stdtr(freedom, -excess) < bar)
    return {"error": mean, "low": max(mean - reach, 0), "high": mean + reach, "worse": worse}


def _mistake(examples: Examples, row: int, predicted: Any) -> Mistake:
    texts, cell = examples.texts[row], label_type(examples.kind).cell
    return Mistake(
        row=examples.row_numbers[row],
        texts=[" ".join(texts)] if texts and examples.form.shape == "words" else list(texts),
        gold=cell(examples.gold[row]),
        predicted=cell(predicted),
    )
