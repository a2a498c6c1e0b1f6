"""A whole search, then the same trials done the usual way. Run it on an idle machine.

    python experiments/benchmarks/search_speed.py [--spec SPEC] [--out DIR]

The usual way is the Hugging Face `Trainer`, with Optuna under Ray Tune's defaults. It gets the same
recipes, batches and pruned folds, and is spared the ensemble, export, report and MLflow.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import fmean

import optuna
import ray
from ray import tune
from ray.tune.search.optuna import OptunaSearch
from search_support import usual_way

from taskpick.search.console import quiet_libraries
from taskpick.search.execution.cluster import Cluster
from taskpick.search.store.folder import RunFolder
from taskpick.search.store.opening import stored_spec
from taskpick.search.store.study import TrialRecord, open_study
from taskpick.spaces.prepare import prepare
from taskpick.spaces.search_data import SearchData


def time_taskpick(spec: Path, folder: RunFolder, cache: Path) -> tuple[list[TrialRecord], dict]:
    command = [Path(sys.executable).with_name("taskpick"), "run", spec, "--out", folder.root]
    # An empty cache, or stages from an earlier search would flatter this one.
    environment = os.environ | {"TASKPICK_CACHE_DIR": str(cache)}
    started = time.time()
    subprocess.run(command, check=True, stdout=sys.stderr, env=environment)
    seconds, cores = time.time() - started, os.cpu_count() or 1
    with open_study(folder) as study:
        records = study.records
    last_ended = max(each.run_seconds for each in records)
    in_steps = sum(each.step_seconds for each in records)
    return records, {
        "seconds": seconds,
        "first_trial_training_at": min(each.run_seconds - each.seconds for each in records),
        "after_the_last_trial": seconds - last_ended,
        "share_in_trials": sum(each.seconds for each in records) / (cores * seconds),
        "share_in_steps": in_steps / (cores * seconds),
        "mean_score": fmean(each.score for each in records if each.score is not None),
    }


def time_usual_way(records: list[TrialRecord], data: SearchData, scratch: Path) -> dict:
    def objective(config: dict, data: SearchData) -> None:
        tune.report({"score": usual_way.run_trial(records[config["number"]], data)})

    search = OptunaSearch(
        {"number": optuna.distributions.IntDistribution(0, len(records) - 1)},
        metric="score",
        mode="max",
        points_to_evaluate=[{"number": each.number} for each in records],
    )
    ray.cloudpickle.register_pickle_by_value(usual_way)
    started = time.time()
    with closing(Cluster("local")) as cluster:
        cluster.nodes()
        results = tune.Tuner(
            tune.with_parameters(objective, data=data),
            tune_config=tune.TuneConfig(search_alg=search, num_samples=len(records)),
            run_config=tune.RunConfig(storage_path=str(scratch), verbose=0),
        ).fit()
    if results.errors:
        raise results.errors[0]
    complete = (r for r in results if records[r.config["number"]].score is not None)
    return {
        "seconds": time.time() - started,
        "mean_score": fmean(each.metrics["score"] for each in complete),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spec", type=Path, default=Path(__file__).parents[1] / "ehr_rel.yaml")
    parser.add_argument("--out", type=Path, help="a new folder in which to keep taskpick's run")
    given = parser.parse_args()
    quiet_libraries()
    os.environ["USE_HUB_KERNELS"] = "NO"  # Or the peer might download and run compiled code.
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        folder = RunFolder(given.out or scratch / "run")
        records, ours = time_taskpick(given.spec, folder, scratch / "cache")
        print(json.dumps({"taskpick": ours}), flush=True)
        usual = time_usual_way(records, prepare(stored_spec(folder)).search, scratch)
    print(json.dumps({"usual": usual, "ratio": usual["seconds"] / ours["seconds"]}))


if __name__ == "__main__":
    main()
