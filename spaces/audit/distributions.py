"""This module describes how labels are spread and how far raters agree. It chooses nothing."""

import math
from collections import Counter
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from taskpick.spaces.audit.report import Agreement
from taskpick.spaces.examples import Examples
from taskpick.spaces.kinds import MetricName, names_in

_BINS = 5
_SMALLEST_SHIFT = 0.1
_KOLMOGOROV_1_PERCENT = 1.63


def label_shares(examples: Examples, train: Examples) -> dict[str, float]:
    """Give the share of rows in each class or fifth of the scores, or of spans of each type."""
    if not examples.form.is_score:
        counts = _class_counts(examples)
        total = max(1, counts.total() if examples.form.shape == "words" else len(examples))
        return {name: counts[name] / total for name in _class_counts(train) | counts}
    edges = np.linspace(min(train.gold), max(train.gold), _BINS + 1)
    bins = np.bincount(np.searchsorted(edges[1:-1] + 1e-9, examples.gold), minlength=_BINS)
    names = [f"{low:.4g} to {high:.4g}" for low, high in pairwise(edges)]
    return dict(zip(names, (bins / len(examples)).tolist(), strict=True))


def _class_counts(examples: Examples) -> Counter[str]:
    if examples.form.shape == "words":
        counts = Counter(t[2:] for tags in examples.gold for t in tags if t.startswith("B-"))
    else:
        counts = Counter(name for label in examples.gold for name in names_in(label))
    return Counter(dict(sorted(counts.items())))


def score_variance(train: Examples, metric: MetricName, score: float) -> float:
    """Estimate the variance of a test score, times the rows, for labels spread as in training.

    A correlation r has (1 - r^2)^2. The other metrics are taken as a proportion: of rows, of
    spans, or a mean of one proportion for each class.
    """
    if train.form.is_score:
        return (1 - score**2) ** 2
    per_row = np.array([*_class_counts(train).values()]) / len(train)
    if metric in ("accuracy", "micro_f1", "span_f1") or not len(per_row):
        return score * (1 - score) / float(per_row.sum() or 1)
    return score * (1 - score) * float((1 / per_row).sum()) / len(per_row) ** 2


def shift_warning(name: str, examples: Examples, train: Examples) -> str | None:
    """Warn if the labels differ from the training split's by much and beyond chance."""
    if examples.form.is_score:
        points = np.unique(np.concatenate([train.gold, examples.gold]))
        ours, theirs = (
            np.searchsorted(np.sort(each.gold), points, "right") / len(each)
            for each in (train, examples)
        )
        at = int(np.abs(ours - theirs).argmax())
        what, before, after = f"score {points[at]:.4g} or less", ours[at], theirs[at]
    else:
        old, new = label_shares(train, train), label_shares(examples, train)
        label = max(new, key=lambda key: abs(new[key] - old.get(key, 0)), default="")
        what, before, after = f"are {label!r}", old.get(label, 0), new.get(label, 0)
    sizes = (len(set(each.units or range(len(each)))) for each in (train, examples))
    chance = _KOLMOGOROV_1_PERCENT * math.sqrt(sum(1 / size for size in sizes))
    if abs(before - after) < max(_SMALLEST_SHIFT, chance):
        return None
    return (
        f"The labels shift: {before:.0%} of training labels {what}, and {after:.0%} of {name} "
        "labels. Scores on the two may differ for that reason alone."
    )


def agreement(ratings: NDArray[np.float64]) -> Agreement | None:
    """Measure agreement in (rows, raters), with NaN for no rating; `None` if too few rated."""
    rated = ratings[(~np.isnan(ratings)).sum(axis=1) > 1]
    given = ~np.isnan(rated)
    if len(rated) < 2 or np.nanvar(rated) == 0:
        return None
    counts = given.sum(axis=1)
    within = (counts * np.nanvar(rated, axis=1, ddof=1)).sum() / counts.sum()
    others = (np.nansum(rated, axis=1, keepdims=True) - rated) / (counts[:, None] - 1)
    correlations = [
        np.corrcoef(own[rows], rest[rows])[0, 1]
        for own, rest, rows in zip(rated.T, others.T, given.T, strict=True)
        if rows.sum() > 2 and np.ptp(own[rows]) > 0 and np.ptp(rest[rows]) > 0
    ]
    return Agreement(
        raters=ratings.shape[1],
        alpha=float(1 - within / np.nanvar(rated, ddof=1)),
        pearson=float(np.mean(correlations)) if correlations else None,
    )
