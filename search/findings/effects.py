"""What each source does to the score."""

import numpy as np

from taskpick.search.findings.results import Effect, Verdict
from taskpick.search.findings.uncertainty import Quantity, Uncertainty
from taskpick.search.sampling.axes import Floats
from taskpick.search.sampling.evidence import Evidence

_FALSE_CALLS = 0.1
"""The chance, at most, that any source is wrongly said to help. The same goes for hurting."""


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

    by_group = [
        uncertainty.modelled(
            mean_terms(np.maximum(subsets, group)) - mean_terms(subsets * (1 - group))
        )
        for group in domain.all_groups
    ]
    names = evidence.space.spec.sources
    return {name: by_group[domain.all_groups[:, i].argmax()] for i, name in enumerate(names)}


def judged(effect: Quantity, tested: int) -> Effect:
    """Bonferroni's correction for the number of sources `tested`."""
    verdict: Verdict = "unclear"
    if abs(effect.mean) > effect.reach(min(0.05, _FALSE_CALLS / tested)):
        verdict = "helps" if effect.mean > 0 else "hurts"
    return Effect(mean=effect.mean, verdict=verdict, **effect.interval())
