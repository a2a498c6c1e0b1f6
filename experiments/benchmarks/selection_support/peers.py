"""Optuna's own samplers, with their defaults. They are slow, so each search is cached."""

import json
import tempfile
from pathlib import Path

import numpy as np
import optuna

from selection_support.problems import Planted, Recorded

CACHE = Path(tempfile.gettempdir()) / f"taskpick-selection-optuna-{optuna.__version__}"
PEERS = {
    "random": optuna.samplers.RandomSampler,
    "tpe": optuna.samplers.TPESampler,
    "gp": optuna.samplers.GPSampler,
}


def optimize(study: optuna.Study, problem: Planted | Recorded, trials: int) -> None:
    def objective(trial: optuna.Trial) -> float:
        names = (f"s{source}" for source in range(problem.sources))
        return problem.observe(
            np.array([trial.suggest_categorical(name, [False, True]) for name in names])
        )

    study.optimize(objective, n_trials=trials)


def peer_trials(
    peer: str, problem: Planted | Recorded, key: str, seed: int, trials: int
) -> tuple[np.ndarray, np.ndarray]:
    """The subsets that a peer tried, and the scores it saw."""
    path = CACHE / f"{peer}-{key}-{seed}.json"
    rows = json.loads(path.read_text()) if path.exists() else []
    if len(rows) < trials:
        study = optuna.create_study(direction="maximize", sampler=PEERS[peer](seed=seed))
        optimize(study, problem, trials)
        rows = [[*trial.params.values(), trial.value] for trial in study.trials]
        CACHE.mkdir(exist_ok=True)
        path.write_text(json.dumps(rows))
    table = np.array(rows, dtype=float)
    return table[:, :-1], table[:, -1]
