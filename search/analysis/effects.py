"""Estimates what each source does to the score, and gives each a verdict."""

from collections.abc import Mapping

import numpy as np

from taskpick.search.analysis.uncertainty import TAIL, Quantity, Uncertainty
from taskpick.search.sampling.domain import Floats
from taskpick.search.sampling.evidence import Evidence
from taskpick.search.store.findings import Effect, Verdict

_FALSE_CALLS = 0.1
"""When no source matters, the chance at most that any is said to help."""


def source_effects(
    evidence: Evidence, uncertainty: Uncertainty, reference: Floats
) -> dict[str, Quantity]:
    """With `reference`'s encoder and settings. Sources that go together share one effect."""
    domain, model = evidence.space.domain, evidence.model
    subsets = domain.switches(domain.random(128, np.random.default_rng(0), [0]))
    points = np.tile(reference, (len(subsets), 1))

    def mean_terms(switches: Floats) -> Floats:
        domain.switches(points)[:] = switches
        return np.asarray(model.terms(points).mean(axis=0))

    believed = evidence.history.points[evidence.history.scored][model.kept]
    own = domain.switches(believed[domain.encoders(believed) == domain.encoders(reference)])

    def effect(group: Floats) -> Quantity:
        terms = mean_terms(np.maximum(subsets, group)) - mean_terms(subsets * (1 - group))
        # Without a trial on each side, the model's own guess is all there is.
        was_varied = np.ptp(own @ group) > 0
        return uncertainty.unshrunk(terms) if was_varied else uncertainty.modelled(terms)

    by_group = [*map(effect, domain.all_groups)]
    names = evidence.space.spec.sources
    return {name: by_group[domain.all_groups[:, i].argmax()] for i, name in enumerate(names)}


def judged(effects: Mapping[str, Quantity]) -> dict[str, Effect]:
    """Verdicts by Benjamini and Hochberg's rule, and never for an interval that holds 0."""
    distinct = list({id(effect): effect for effect in effects.values()}.values())
    tails = np.sort([effect.tail() for effect in distinct])
    bars = np.minimum(_FALSE_CALLS * np.arange(1, len(tails) + 1) / len(tails), TAIL)
    weakest = tails[tails < bars].max(initial=-1.0)

    def verdict(effect: Quantity) -> Verdict:
        if effect.tail() > weakest:
            return "unclear"
        return "helps" if effect.mean > 0 else "hurts"

    return {
        name: Effect(mean=effect.mean, verdict=verdict(effect), **effect.interval())
        for name, effect in effects.items()
    }
