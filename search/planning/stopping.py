"""Says when more trials would be wasted."""

from collections.abc import Sequence

import numpy as np

from taskpick.search.sampling.evidence import Evidence
from taskpick.search.sampling.proposal import leaders
from taskpick.search.store.study import TrialRecord
from taskpick.spaces.spec.model import Spec
from taskpick.trainers.learners.outcome import TOO_SLOW

_FEWEST_SCORES = 8
_NEGLIGIBLE_REGRET = 0.002
_STILL_A_MEMBER = 0.05
"""A fine-tuned recipe this far behind a linear learner may yet add to the ensemble."""
_DRAWS = 400


def was_too_slow(record: TrialRecord) -> bool:
    return record.status == "pruned" and (record.reason or "").startswith(TOO_SLOW)


def nothing_fits(spec: Spec, records: Sequence[TrialRecord]) -> bool:
    """Say whether every encoder's last trial, or a long row of trials, gave up for lack of time."""
    ended = [record for record in records if record.status != "running"]
    last = {record.recipe.encoder_label: was_too_slow(record) for record in ended}
    row = 3 * len(spec.encoders)
    in_a_row = len(ended) >= row and all(map(was_too_slow, ended[-row:]))
    return in_a_row or all(last.get(encoder.label) for encoder in spec.encoders)


def has_choices(spec: Spec) -> bool:
    """Say whether an encoder has more than one recipe."""
    return bool(spec.ranges) or not all(source.required for source in spec.sources.values())


def is_settled(evidence: Evidence, linear_score: float) -> bool:
    """Say whether knowing every recipe's true score would hardly improve on today's choice."""
    space, records = evidence.space, evidence.records
    tried = {each.recipe.encoder_label for each in records if each.status != "failed"}
    if not tried >= set(space.encoders):
        return False
    if not has_choices(space.spec):
        return True
    if evidence.complete.sum() < max(_FEWEST_SCORES, len(space.sources) + 2):
        return False
    model, domain, generator = evidence.model, space.domain, np.random.default_rng(0)
    best = leaders(model, evidence.history)
    if not len(best):
        return False
    others = domain.random(128, generator, domain.encoders(best))
    terms = model.terms(np.vstack([best, domain.neighbours(best[0]), others]))
    weights = generator.multivariate_normal(model.mean, model.covariance, _DRAWS, method="eigh")
    scores = np.maximum(weights @ terms.T, linear_score - _STILL_A_MEMBER)
    return bool((scores.max(axis=1) - scores[:, 0]).mean() < _NEGLIGIBLE_REGRET)
