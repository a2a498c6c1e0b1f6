"""The points that the score model believes best."""

import numpy as np

from taskpick.search.sampling.axes import Floats
from taskpick.search.sampling.domain import Flags
from taskpick.search.sampling.hazards import FailureModel
from taskpick.search.sampling.history import History
from taskpick.search.sampling.model import ScoreModel

_NO_SIGN = 0.1
"""A source is left out if it gains fewer standard errors than this."""


def leaders(model: ScoreModel, history: History) -> Floats:
    """The best allowed point of each encoder that has a score, best first."""
    domain = model.domain
    failures = FailureModel(domain, history)
    penalty = 1e3 * model.noise.max() + np.ptp(history.scores[history.scored])

    def value(points: Floats) -> Floats:
        return np.asarray(model.predict(points) - penalty * failures.doomed(points))

    tried = history.points[history.scored]
    found = np.empty((0, domain.width))
    for encoder in np.intersect1d(domain.encoders(tried), np.arange(domain.encoder_count)):
        own = tried[(domain.encoders(tried) == encoder) & domain.allows(tried)]
        starts = np.vstack([domain.smallest(encoder), own[-200:]])
        found = np.vstack([found, domain.climb(value, starts, steps=2 * domain.width)])
    return found[np.argsort(-value(found), kind="stable")]


def within(
    model: ScoreModel, best: Floats, others: Floats, errors: float, margin: float = 0.0
) -> Flags:
    """Which of `others` trail `best` by at most so many standard errors, or by at most `margin`."""
    leads = model.terms(best[None]) - model.terms(others)
    return np.asarray(leads @ model.mean <= np.maximum(errors * model.deviation(leads), margin))


def leanest(model: ScoreModel, point: Floats, margin: float = 0.0) -> Floats:
    """`point` without the sources that do not earn their place."""
    domain = model.domain
    while True:
        nearby = domain.neighbours(point)
        smaller = nearby[domain.switches(nearby).sum(axis=1) < domain.switches(point).sum()]
        tied = smaller[within(model, point, smaller, _NO_SIGN, margin)]
        if not len(tied):
            return point
        point = tied[model.predict(tied).argmax()]
