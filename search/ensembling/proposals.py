"""The Optuna study over members, feature groups and combiners."""

from collections.abc import Sequence
from typing import cast

import optuna

from taskpick.search.ensembling.pool import Design, Pool
from taskpick.spaces.seeds import derive_seed
from taskpick.spaces.spec.ensemble import AVERAGES, CombinerName, GroupName


def propose_designs(pool: Pool, ranked: Sequence[int], leaders: Sequence[int]) -> list[Design]:
    """The distinct designs that the study tried, with members from `ranked`, best trial first."""
    settings, groups = pool.settings, pool.usable_groups
    combiners: list[CombinerName] = [*dict.fromkeys(("mean", *settings.combiners))]
    study = _quiet_study(derive_seed(pool.seed, "ensemble"))
    for combiner in combiners[1:]:
        members = {f"trial {number}": number in leaders for number in ranked}
        study.enqueue_trial({"combiner": combiner, **members, **dict.fromkeys(groups, True)})

    tried = []
    for _ in range(settings.trials):
        trial = study.ask()
        design = _suggest(trial, ranked, groups, combiners, settings.max_transformers)
        study.tell(trial, pool.score(design))
        tried.append(design)
    return [*dict.fromkeys(tried)]


def _suggest(
    trial: optuna.Trial,
    ranked: Sequence[int],
    groups: Sequence[GroupName],
    combiners: Sequence[CombinerName],
    most_members: int | None,
) -> Design:
    def wanted(name: str) -> bool:
        return bool(trial.suggest_categorical(name, [False, True]))

    combiner = cast(CombinerName, trial.suggest_categorical("combiner", combiners))
    members = [number for number in ranked if wanted(f"trial {number}")][:most_members]
    features = [] if combiner in AVERAGES else [name for name in groups if wanted(name)]
    if len(members) <= 1 and not features:
        combiner = "mean"
    return Design(tuple(members or ranked[:1]), tuple(features), combiner)


def _quiet_study(seed: int) -> optuna.Study:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        sampler = optuna.samplers.TPESampler(seed=seed)
        return optuna.create_study(direction="maximize", sampler=sampler)
    finally:
        optuna.logging.set_verbosity(verbosity)
