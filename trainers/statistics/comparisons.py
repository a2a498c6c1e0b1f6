"""Tests whether a correlation is real, and whether one set of predictions beats another."""

import math
from dataclasses import replace

import numpy as np
from pydantic import BaseModel
from scipy.special import betainc, ndtr

from taskpick.spaces.examples import Decoding, Examples, Predictions
from taskpick.spaces.kinds import MetricName
from taskpick.trainers.labels.label_type import Floats, Labels
from taskpick.trainers.labels.table import METRICS
from taskpick.trainers.statistics.intervals import resampled_scores, stretched, unseen_share
from taskpick.trainers.statistics.metrics import answers
from taskpick.trainers.statistics.units import Units


class Lead(BaseModel):
    """One score minus another on the same rows, with its 95% paired bootstrap interval."""

    mean: float
    low: float
    high: float
    p: float
    """Two-sided. The resamples cannot show one below 0.001."""


def lead_of(
    metric: MetricName,
    examples: Examples,
    first: Predictions,
    second: Predictions,
    decoding: Decoding | None = None,
) -> Lead | None:
    """Give the lead of one model's output over another's, or `None` if a score is undefined.

    `decoding` is the first model's, where it has one of its own.
    """
    if examples.labels is None:
        return None
    own = replace(examples, decoding=decoding or examples.decoding)
    ours, theirs = answers(metric, own, first), answers(metric, examples, second)
    # The same weights give slightly different outputs in other batches or on another device.
    same = own.decoding == examples.decoding and np.allclose(first, second, atol=1e-5)
    return paired_lead(metric, examples.labels, ours, theirs, Units.of(examples), same_model=same)


def paired_lead(
    metric: MetricName,
    gold: Labels,
    first: Labels,
    second: Labels,
    units: Units | None = None,
    *,
    same_model: bool = False,
) -> Lead | None:
    """Do as `lead_of`, given for each row what `metric` reads (see `answers`).

    Two models that agree on these rows may differ on others, which no resample can show. So a
    metric from 0 to 1 gets an interval that allows for such rows, unless it is the `same_model`.
    """
    chosen, units = METRICS[metric], units or Units(range(len(gold)))
    mean = chosen(gold, first) - chosen(gold, second)
    ours, theirs = (resampled_scores(metric, gold, each, units) for each in (first, second))
    leads = stretched(ours - theirs, mean, units).round(12)
    if not (math.isfinite(mean) and len(leads)):
        return None
    if len(units) == 1 and not same_model:
        return Lead(mean=mean, low=min(mean, -1), high=max(mean, 1), p=1)
    low, high = np.percentile(leads, [2.5, 97.5])
    tail = (min((leads <= 0).sum(), (leads >= 0).sum()) + 1) / (len(leads) + 1)
    if chosen.effective_rows is not None and not same_model:
        rows = max(chosen.effective_rows(gold, each) for each in (first, second))
        if not units.are_rows:
            rows /= _design_effect(metric, gold, first, second, leads, units)
        low = max(min(low, mean - unseen_share(rows) * (1 + mean)), -1)
        high = min(max(high, mean + unseen_share(rows) * (1 - mean)), 1)
        # The level at which that allowance just reaches zero, so that `p` agrees with the interval.
        tail = max(tail, ndtr(-math.sqrt(rows * abs(mean))))
    return Lead(mean=mean, low=low, high=high, p=min(1.0, 2 * tail))


def _design_effect(
    metric: MetricName, gold: Labels, first: Labels, second: Labels, leads: Floats, units: Units
) -> float:
    """Say how many rows are worth one independent row. Where no lead varies, a unit's all are."""
    alone = np.nanvar(
        resampled_scores(metric, gold, first) - resampled_scores(metric, gold, second)
    )
    most = len(gold) / units.effective
    return float(np.clip(leads.var() / alone, 1, most)) if alone > 1e-18 else most


def correlation_p(correlation: float, rows: int) -> float:
    """Give the two-sided chance of a correlation this strong between unrelated values."""
    return float(betainc(rows / 2 - 1, 0.5, 1 - correlation**2)) if rows > 2 else 1.0


def fisher_z_p(first: float, second: float, rows: int) -> float:
    """Run the one-tailed test of Yang et al. (2020) that the higher correlation is truly higher.

    It takes the two as coming from separate rows, so on shared rows it finds too few differences.
    """
    z = np.arctanh(np.clip([first, second], -1 + 1e-15, 1 - 1e-15))
    return float(ndtr(-abs(z[0] - z[1]) * math.sqrt(max(rows - 3, 0) / 2)))
