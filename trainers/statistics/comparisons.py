"""Whether a correlation is real, and whether one set of predictions beats another."""

import math

import numpy as np
from pydantic import BaseModel
from scipy.special import betainc, ndtr

from taskpick.spaces.kinds import MetricName
from taskpick.trainers.statistics.intervals import resampled_scores
from taskpick.trainers.statistics.metrics import METRICS, Labels


class Lead(BaseModel):
    """One score minus another on the same rows, with its 95% paired bootstrap interval."""

    mean: float
    low: float
    high: float
    p: float
    """Two-sided. The resamples cannot show one below 0.001."""


def paired_lead(metric: MetricName, gold: Labels, first: Labels, second: Labels) -> Lead | None:
    """`None` where either score is undefined."""
    mean = METRICS[metric](gold, first) - METRICS[metric](gold, second)
    leads = resampled_scores(metric, gold, first) - resampled_scores(metric, gold, second)
    leads = leads[np.isfinite(leads)].round(12)
    if not (math.isfinite(mean) and len(leads)):
        return None
    low, high = np.percentile(leads, [2.5, 97.5])
    tail = (min((leads <= 0).sum(), (leads >= 0).sum()) + 1) / (len(leads) + 1)
    return Lead(mean=mean, low=low, high=high, p=min(1.0, 2 * tail))


def correlation_p(correlation: float, rows: int) -> float:
    """The two-sided chance of a correlation this strong between unrelated values."""
    return float(betainc(rows / 2 - 1, 0.5, 1 - correlation**2)) if rows > 2 else 1.0


def fisher_z_p(first: float, second: float, rows: int) -> float:
    """The one-tailed test of Yang et al. (2020) that the higher correlation is truly higher.

    It takes the two as coming from separate rows, so on shared rows it finds too few differences.
    """
    z = np.arctanh(np.clip([first, second], -1 + 1e-15, 1 - 1e-15))
    return float(ndtr(-abs(z[0] - z[1]) * math.sqrt(max(rows - 3, 0) / 2)))
