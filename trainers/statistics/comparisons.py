"""Tests whether a correlation is real, and whether one set of predictions beats another."""

import math

import numpy as np
from pydantic import BaseModel
from scipy.special import betainc, ndtr

from taskpick.spaces.examples import Examples, Predictions
from taskpick.spaces.kinds import MetricName
from taskpick.trainers.labels.label_type import Labels
from taskpick.trainers.labels.table import METRICS
from taskpick.trainers.statistics.intervals import resampled_scores, unseen_share
from taskpick.trainers.statistics.metrics import answers


class Lead(BaseModel):
    """One score minus another on the same rows, with its 95% paired bootstrap interval."""

    mean: float
    low: float
    high: float
    p: float
    """Two-sided. The resamples cannot show one below 0.001."""


def lead_of(
    metric: MetricName, examples: Examples, first: Predictions, second: Predictions
) -> Lead | None:
    """Give the lead of one model's output over another's, or `None` if a score is undefined."""
    if examples.labels is None:
        return None
    ours, theirs = (answers(metric, examples, each) for each in (first, second))
    return paired_lead(metric, examples.labels, ours, theirs, np.array_equal(first, second))


def paired_lead(
    metric: MetricName, gold: Labels, first: Labels, second: Labels, same_model: bool = False
) -> Lead | None:
    """Do as `lead_of`, given for each row what `metric` reads (see `answers`).

    Two models that agree on these rows may differ on others, which no resample can show. So a
    metric from 0 to 1 gets an interval that allows for such rows, unless it is the `same_model`.
    """
    chosen = METRICS[metric]
    mean = chosen(gold, first) - chosen(gold, second)
    leads = resampled_scores(metric, gold, first) - resampled_scores(metric, gold, second)
    leads = leads[np.isfinite(leads)].round(12)
    if not (math.isfinite(mean) and len(leads)):
        return None
    low, high = np.percentile(leads, [2.5, 97.5])
    tail = (min((leads <= 0).sum(), (leads >= 0).sum()) + 1) / (len(leads) + 1)
    if chosen.effective_rows is not None and not same_model:
        rows = max(chosen.effective_rows(gold, each) for each in (first, second))
        low = max(min(low, mean - unseen_share(rows) * (1 + mean)), -1)
        high = min(max(high, mean + unseen_share(rows) * (1 - mean)), 1)
        # The level at which that allowance just reaches zero, so that `p` agrees with the interval.
        tail = max(tail, ndtr(-math.sqrt(rows * abs(mean))))
    return Lead(mean=mean, low=low, high=high, p=min(1.0, 2 * tail))


def correlation_p(correlation: float, rows: int) -> float:
    """Give the two-sided chance of a correlation this strong between unrelated values."""
    return float(betainc(rows / 2 - 1, 0.5, 1 - correlation**2)) if rows > 2 else 1.0


def fisher_z_p(first: float, second: float, rows: int) -> float:
    """Run the one-tailed test of Yang et al. (2020) that the higher correlation is truly higher.

    It takes the two as coming from separate rows, so on shared rows it finds too few differences.
    """
    z = np.arctanh(np.clip([first, second], -1 + 1e-15, 1 - 1e-15))
    return float(ndtr(-abs(z[0] - z[1]) * math.sqrt(max(rows - 3, 0) / 2)))
