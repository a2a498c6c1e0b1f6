"""What MLflow is told, as plain values. Nothing here holds users' text."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from taskpick.search.store.study import Status, TrialRecord
from taskpick.search.store.summary import Summary
from taskpick.spaces.examples import Examples
from taskpick.spaces.spec.model import Spec

PARENT = "search"
RunStatus = Literal["RUNNING", "FINISHED", "KILLED", "FAILED"]

_STATUSES: dict[Status, RunStatus] = {
    "running": "RUNNING",
    "complete": "FINISHED",
    "pruned": "KILLED",
    "failed": "FAILED",
}
_ENSEMBLES_SHOWN = 3
"""More would push the trials off the first screen of a table sorted by score."""


@dataclass(frozen=True)
class Entry:
    """The wanted state of one MLflow run. Sending it twice does no harm."""

    key: str
    name: str
    status: RunStatus
    started_at: float
    ended_at: float | None = None
    params: Mapping[str, Any] = field(default_factory=dict)
    tags: Mapping[str, Any] = field(default_factory=dict)
    metrics: Mapping[str, float | None] = field(default_factory=dict)
    curves: Mapping[str, Sequence[tuple[int, float]]] = field(default_factory=dict)
    data_sets: Mapping[str, Examples] = field(default_factory=dict)
    texts: Mapping[str, str] = field(default_factory=dict)
    """Artifacts: file name -> content."""
    model: Path | None = None


def valid_key(name: str) -> str:
    """`name` in the characters that MLflow allows, and not mistakable for a path."""
    return re.sub(r"[^\w .:/-]|\.\.|//|/\.|/$", "_", name)[:240]


def trial_entry(record: TrialRecord, spec: Spec) -> Entry:
    recipe = record.recipe
    pin_name = record.name if record.stage == "pin" else None
    finished = record.status != "running"
    return Entry(
        key=f"trial/{record.number}",
        name=pin_name or recipe.label,
        status=_STATUSES[record.status],
        started_at=record.started_at,
        ended_at=record.started_at + record.seconds if finished else None,
        params={
            "encoder": recipe.encoder,
            "mode": recipe.mode,
            "seed": record.seed,
            **{f"source.{name}": name in recipe.sources for name in spec.sources},
            **recipe.training.model_dump(exclude_none=True),
        },
        tags={
            "stage": record.stage,
            "status": record.status,
            "trial": record.number,
            "role": None if pin_name else record.name,
            "cause": record.cause,
            "device": record.device or None,
        },
        metrics={"validation": record.score, "seconds": record.seconds if finished else None},
        curves={
            "fold_score": list(enumerate(record.fold_scores)),
            **{f"loss/{name}": points for name, points in record.losses.items()},
        },
    )


def parent_entry(name: str, started_at: float, spec: Spec, sets: Mapping[str, Examples]) -> Entry:
    """Budgets are tags, because a run may be extended and parameters cannot change."""
    return Entry(
        key=PARENT,
        name=name,
        status="RUNNING",
        started_at=started_at,
        params={"strategy": spec.search.strategy, "seed": spec.search.seed},
        tags={"stage": "run", "trials": spec.search.trials, "minutes": spec.search.minutes},
        data_sets=sets,
    )


def summary_metrics(summary: Summary) -> dict[str, float | None]:
    return {
        "validation": summary.best.validation,
        "test": summary.test.score,
        "test_low": summary.test.low,
        "test_high": summary.test.high,
        **{f"held_out/{name}": each.score for name, each in summary.held_out.items()},
        **{f"test_baseline/{b.name}": b.test.score for b in summary.baselines if b.test},
        **{
            f"pin/{pin.name}/{part}": each.score
            for pin in summary.pins
            for part, each in pin.obtained.items()
        },
        **{f"trials_{status}": count for status, count in summary.trials.items()},
        **{
            f"effect{suffix}/{name}": value
            for name, effect in summary.effects.items()
            for suffix, value in (("", effect.mean), ("_low", effect.low), ("_high", effect.high))
        },
    }


def summary_tags(summary: Summary) -> dict[str, Any]:
    return {
        "mlflow.note.content": summary.findings.answer,
        "metric": summary.metric,
        "test_looks": summary.test.looks,
        **{f"verdict/{name}": effect.verdict for name, effect in summary.effects.items()},
        **{f"version/{name}": version for name, version in summary.versions.items()},
    }


def ensemble_entries(summary: Summary) -> Iterator[Entry]:
    for rank, ensemble in enumerate(summary.ensemble.leaderboard):
        if rank < _ENSEMBLES_SHOWN or ensemble.name or ensemble == summary.ensemble.chosen:
            parts = " + ".join([*(f"#{trial}" for trial in ensemble.trials), *ensemble.features])
            shipped = ensemble == summary.ensemble.chosen
            name = ensemble.name or f"{ensemble.combiner} of {parts}"[:200]
            yield Entry(
                key=f"ensemble/{summary.test.looks}/{rank}",
                name=f"shipped: {name}" if shipped and not ensemble.name else name,
                status="FINISHED",
                started_at=summary.finished_at,
                ended_at=summary.finished_at,
                params={
                    "combiner": ensemble.combiner,
                    "members": ", ".join(ensemble.members),
                    "features": ", ".join(ensemble.features),
                },
                tags={
                    "stage": "ensemble",
                    "status": "complete",
                    "role": "shipped" if shipped else None,
                },
                metrics={"validation": ensemble.validation, "transformers": ensemble.transformers},
            )
