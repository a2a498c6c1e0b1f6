import math
import pickle

import numpy as np
import optuna
import pytest

from taskpick.search import SubsetSampler

GAINS = {"a": 0.04, "b": -0.04, "c": 0.03, "d": -0.03, "e": 0.0, "f": 0.0}
CLEAR = {"a": True, "b": False, "c": True, "d": False}

optuna.logging.set_verbosity(optuna.logging.ERROR)


def planted(trial, noise=0.005):
    chosen = [name for name in GAINS if trial.suggest_categorical(name, [False, True])]
    return 0.5 + sum(map(GAINS.get, chosen)) + np.random.default_rng(trial.number).normal(0, noise)


def search(objective, trials, seed=0, direction="maximize", **options):
    study = optuna.create_study(direction=direction, sampler=SubsetSampler(seed=seed))
    study.optimize(objective, n_trials=trials, **options)
    return study


def recommended(study):
    return study.sampler.recommend(study)


def points(study):
    return [tuple(sorted(trial.params.items())) for trial in study.trials]


@pytest.mark.parametrize(("direction", "scale"), [("maximize", 1), ("minimize", -1e4)])
def test_finds_the_planted_sources_in_either_direction_and_any_units(direction, scale):
    study = search(lambda trial: scale * planted(trial), 16, direction=direction)
    assert recommended(study).items() >= CLEAR.items()


def test_one_lucky_trial_does_not_decide_the_recommendation():
    study = search(planted, 24)
    lucky = dict.fromkeys(GAINS, False) | CLEAR | {"d": True}
    distributions = study.trials[0].distributions
    study.add_trial(optuna.create_trial(params=lucky, distributions=distributions, value=0.59))
    assert study.best_params["d"]
    assert not recommended(study)["d"]


def test_collapsed_trials_are_not_blamed_on_their_sources():
    study = search(lambda trial: planted(trial) * (trial.number not in (1, 6, 13)), 24)
    assert recommended(study).items() >= CLEAR.items()


def test_a_dominant_source_is_not_mistaken_for_collapses():
    def objective(trial):
        return planted(trial) + 0.4 * trial.suggest_categorical("big", [False, True])

    assert recommended(search(objective, 24)).items() >= (CLEAR | {"big": True}).items()


def test_finds_a_pair_that_helps_only_together():
    def objective(trial):
        score = planted(trial)
        e, f = trial.params["e"], trial.params["f"]
        return score + 0.07 * (e and f) - 0.02 * (e + f)

    assert recommended(search(objective, 32)) == CLEAR | {"e": True, "f": True}


def test_a_source_that_changes_nothing_is_left_out():
    study = search(lambda trial: 0 * planted(trial), 12)
    assert not any(recommended(study).values())


def test_the_first_trials_are_balanced_and_differ():
    study = search(planted, 8)
    assert len(set(points(study))) == 8
    for name in GAINS:
        assert 3 <= sum(trial.params[name] for trial in study.trials) <= 5


def test_drops_a_hopeless_encoder_and_learns_the_other_ones_effects():
    def objective(trial):
        score = planted(trial)
        if trial.suggest_categorical("model", ["weak", "strong"]) == "weak":
            return 0.7 - score
        return score

    study = search(objective, 30)
    assert recommended(study).items() >= (CLEAR | {"model": "strong"}).items()
    assert sum(trial.params["model"] == "weak" for trial in study.trials) <= 7


def test_tunes_numeric_and_categorical_settings_beside_the_sources():
    def objective(trial):
        rate = trial.suggest_float("rate", 1e-6, 1e-2, log=True)
        epochs = trial.suggest_int("epochs", 2, 10, step=2)
        bonus = {None: 0, "mean": 0.05}[trial.suggest_categorical("pool", [None, "mean"])]
        trial.suggest_float("dropout", 0, 0.3, step=0.1)
        trial.suggest_int("fixed", 3, 3)
        return planted(trial) - 0.05 * (math.log10(rate) + 4.5) ** 2 + 0.01 * epochs + bonus

    best = recommended(search(objective, 45))
    assert 1e-5 <= best["rate"] <= 1e-4
    assert best["epochs"] in (8, 10) and isinstance(best["epochs"], int)
    assert best.items() >= (CLEAR | {"pool": "mean", "fixed": 3}).items()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("outcome", [ValueError, optuna.TrialPruned, math.nan, -math.inf])
def test_avoids_a_source_whose_trials_never_finish(outcome):
    def objective(trial):
        score = planted(trial)
        if not trial.params["e"]:
            return score
        if isinstance(outcome, float):
            return outcome
        raise outcome

    study = search(objective, 30, catch=[ValueError])
    assert sum(trial.params["e"] for trial in study.trials) <= 12
    assert recommended(study).items() >= {"a": True, "b": False, "e": False}.items()


def test_parameters_may_come_and_go():
    def objective(trial):
        score = planted(trial)
        if trial.params["a"]:
            score += 0.01 * trial.suggest_float("weight", 0, 1 + trial.number % 3)
        return score

    assert recommended(search(objective, 20)).items() >= CLEAR.items()


def test_running_trials_get_different_subsets_even_before_they_suggest_them_all():
    study = search(planted, 10)
    running = [study.ask() for _ in range(6)]
    for name in GAINS:
        for trial in running:
            trial.suggest_categorical(name, [False, True])
    assert len(set(points(study)[10:])) == 6


def test_works_on_several_threads_and_honours_enqueued_trials():
    study = optuna.create_study(direction="maximize", sampler=SubsetSampler())
    study.enqueue_trial(dict.fromkeys(GAINS, True))
    study.enqueue_trial({"b": True})
    study.optimize(planted, n_trials=24, n_jobs=3)
    assert all(study.trials[0].params.values()) and study.trials[1].params["b"]
    assert recommended(study).items() >= CLEAR.items()


def test_a_reopened_study_goes_on_as_an_uninterrupted_one():
    sampler, storage = SubsetSampler(seed=3), optuna.storages.RDBStorage("sqlite:///:memory:")
    for trials in (9, 3):
        sampler = pickle.loads(pickle.dumps(sampler))
        study = optuna.create_study(
            storage=storage,
            study_name="s",
            direction="maximize",
            sampler=sampler,
            load_if_exists=True,
        )
        study.optimize(planted, n_trials=trials)
    assert points(study) == points(search(planted, 12, seed=3))
    assert points(study) != points(search(planted, 12, seed=4))


def test_a_small_space_is_covered_and_then_repeated():
    def objective(trial):
        x, y = (trial.suggest_categorical(name, [True, False]) for name in "xy")
        return x - y + np.random.default_rng(trial.number).normal(0, 0.1)

    study = search(objective, 12)
    assert len(set(points(study)[:4])) == 4
    assert recommended(study) == {"x": True, "y": False}


def test_recommends_after_one_trial_and_explains_itself_before():
    with pytest.raises(ValueError, match="needs a complete trial"):
        recommended(search(planted, 0))
    assert recommended(search(planted, 1)).keys() == GAINS.keys()


def test_refuses_several_objectives():
    study = optuna.create_study(directions=["maximize"] * 2, sampler=SubsetSampler(seed=0))
    with pytest.raises(ValueError, match="multi-objective"):
        planted(study.ask())


def test_fifty_sources():
    gains = np.resize([0.02, -0.02], 50)

    def objective(trial):
        on = [trial.suggest_categorical(f"s{i:02}", [False, True]) for i in range(50)]
        return gains @ on + np.random.default_rng(trial.number).normal(0, 0.005)

    best = recommended(search(objective, 80))
    assert [best[f"s{i:02}"] for i in range(50)] == list(gains > 0)
