"""From a run's trials to its findings."""

from collections.abc import Callable, Sequence

import numpy as np

from taskpick.search.findings.results import Findings, Recommendation
from taskpick.search.runs.records import TrialRecord
from taskpick.spaces.examples import Predictions
from taskpick.spaces.search_data import SearchData
from taskpick.spaces.spec.model import Spec


def conclude(
    spec: Spec,
    data: SearchData,
    records: Sequence[TrialRecord],
    predictions: Callable[[int], Predictions],
) -> Findings:
    scores = {r.number: r.score for r in records if r.score is not None}
    best = records[max(scores, key=scores.__getitem__)]
    score, spread = scores[best.number], float(np.std([*scores.values()]))
    return Findings(
        recommended=Recommendation(
            recipe=best.recipe,
            score=score,
            low=score - spread,
            high=score + spread,
            trials=[best.number],
            confirmed=False,
        ),
        effects={},
        finalists=[],
        encoders={},
        estimates=scores,
        seed_deviation=spread,
        answer=f"The best score seen came from {best.recipe.label}.",
    )
