"""Kill the driver at random moments, repeat the command, and count what was lost.

    python experiments/benchmarks/kills.py [KILLS]

A search is restarted until it ends, and then a new one begins. Each must end as a search that was
never killed does.
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from mlflow import MlflowClient

from taskpick.search.store.folder import RunFolder
from taskpick.search.store.study import TrialRecord, open_study
from taskpick.spaces.demo.sample import write_sample

TRIALS = 8
SMALL = [f"search.trials={TRIALS}", "resources.parallel=1", "ensemble.trials=10"]
BRIEF = ["training.epochs=1", "training.source_steps=10", "target.folds=2", "ensemble.keep=2"]


def run_until(spec: Path, folder: RunFolder, seconds: float | None) -> bool:
    """Whether the search ended before it was killed."""
    command = [Path(sys.executable).with_name("taskpick"), "run", spec, *SMALL, *BRIEF]
    try:
        subprocess.run(
            [*command, "--out", folder.root], timeout=seconds, check=True, stdout=subprocess.DEVNULL
        )
    except subprocess.TimeoutExpired:
        return False
    return True


def finished_trials(folder: RunFolder) -> list[TrialRecord]:
    if not folder.study.exists():
        return []
    with open_study(folder) as study:
        return [record for record in study.records if record.status != "running"]


def stage(folder: RunFolder) -> str:
    done = len(finished_trials(folder))
    if folder.summary.exists():
        return "logging to MLflow"
    return "starting" if not done else "trials" if done < TRIALS else "ensemble, export and test"


def result(folder: RunFolder) -> object:
    summary = json.loads(folder.summary.read_text())
    link = summary["mlflow"]
    runs = MlflowClient(link["tracking_uri"]).search_runs([link["experiment_id"]])
    return (
        [(each.recipe, each.seed, each.score) for each in finished_trials(folder)],
        [summary[key] for key in ("best", "effects", "test")],
        folder.test_predictions.read_text(),
        sorted((run.info.status, run.data.tags["taskpick.entry"]) for run in runs),
    )


def main(kills: int, work: Path) -> None:
    spec, reference = write_sample(work / "data"), RunFolder(work / "reference")
    started, chance = time.monotonic(), random.Random(0)
    run_until(spec, reference, None)
    whole = time.monotonic() - started
    stages: Counter[str] = Counter()
    searches = differing = lost = 0
    while stages.total() < kills:
        folder, seen = RunFolder(work / f"run{searches}"), []
        while True:
            # With the trials over, a start has much less left to do.
            longest = whole if len(seen) < TRIALS else whole / 2
            ended = run_until(
                spec, folder, chance.uniform(0, longest) if stages.total() < kills else None
            )
            now = finished_trials(folder)
            lost += sum(record not in now for record in seen)
            seen = now
            if ended:
                break
            stages[stage(folder)] += 1
        searches += 1
        differing += result(folder) != result(reference)
    counts = {
        "searches": searches,
        "trials lost or changed": lost,
        "results that differ": differing,
    }
    print(json.dumps({"kills": dict(stages), **counts}, indent=2))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(int(sys.argv[1]) if sys.argv[1:] else 50, Path(folder))
