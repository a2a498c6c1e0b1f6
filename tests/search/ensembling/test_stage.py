"""The ensemble search, on made-up predictions whose best use is known."""

import numpy as np
import pytest
from pydantic import ValidationError

from taskpick.search.ensembling.choice import Judge, search_ensemble
from taskpick.search.ensembling.pool import Design, Pool, pinned_design
from taskpick.search.pipeline.preflight import check_ensemble
from taskpick.search.store.findings import EnsembleResult
from taskpick.search.store.folder import RunFolder
from taskpick.search.store.study import TrialRecord
from taskpick.spaces.errors import InputError, RunError
from taskpick.spaces.examples import Examples
from taskpick.spaces.files import write_atomically
from taskpick.spaces.recipe import Recipe
from taskpick.spaces.search_data import SearchData
from taskpick.spaces.spec.ensemble import Ensemble
from taskpick.spaces.spec.model import Spec
from taskpick.trainers.statistics.metrics import score

WORDS = [f"secret{letter}" for letter in "abcdefghij"]


def examples(seed, telling_texts=False):
    generator = np.random.default_rng(seed)
    gold = generator.integers(0, 6, 200)
    shared = gold if telling_texts else generator.permutation(gold)
    texts = [(" ".join(WORDS[:5]), " ".join(WORDS[5 - n :][:5])) for n in shared]
    # Repeated rows would count once.
    texts = [(first + "." * row, second) for row, (first, second) in enumerate(texts)]
    return Examples("similarity", texts, gold.astype(float).tolist())


def noisy(rows, noise, seed):
    errors = np.random.default_rng(seed).normal(0, noise, len(rows))
    return (2.5 + (np.array(rows.gold) - 2.5 + errors) / (1 + noise**2)).astype(np.float32)


@pytest.fixture
def stored(tmp_path):
    def store(noises, rows=None, encoders=None, **settings):
        rows, folder, records = rows or examples(0), RunFolder(tmp_path), []
        for number, noise in enumerate(noises):
            predictions = noisy(rows, noise, seed=100 + number)
            folder.save_predictions(number, predictions)
            member = b'{"folds": [{}, {}, {}], "encoders": 1}'
            write_atomically(folder.weights(number) / "member.json", member)
            plan = {"stage": "pin", "name": f"pin{number}", "seed": 0, "number": number}
            done = {"status": "complete", "score": score("pearson", rows, predictions)}
            recipe = Recipe(encoder=encoders[number] if encoders else "e", mode="bi")
            records.append(TrialRecord(recipe=recipe, **plan, **done))
        spec = Spec(target={"path": "unread"}, ensemble={"trials": 25, **settings})
        return spec, SearchData(rows, None, (), {}, "pearson"), records, folder

    return store


def test_the_plain_mean_of_the_leaders_wins_within_noise(stored):
    result = search_ensemble(*stored([2, 2, 2, 2, 20]))
    chosen = result.chosen
    assert (chosen.combiner, sorted(chosen.trials), chosen.features) == ("mean", [0, 1, 2, 3], [])
    assert chosen.transformers == 12
    assert chosen.validation > result.best_single.validation + 0.1


@pytest.mark.parametrize(
    ("encoders", "expected"),
    [("aaaaaaa", "aaaaa"), ("aaaabbc", "aabb"), ("aaaabcd", "abc")],
)
def test_places_are_shared_among_the_encoders_that_keep_up(stored, encoders, expected):
    run = stored([1] * 6 + [20], encoders=encoders, trials=1, combiners=[])
    assert "".join(sorted(encoders[t] for t in search_ensemble(*run).chosen.trials)) == expected


def test_the_anchored_ridge_needs_only_to_lead_the_mean(stored):
    rows = examples(0, telling_texts=True)
    result = search_ensemble(*stored([0.3, 0.3], rows, trials=1, features=["tfidf"]))
    assert (result.chosen.combiner, result.chosen.features) == ("anchored_ridge", ["tfidf"])


def test_features_are_added_where_they_clearly_help(stored):
    result = search_ensemble(*stored([3, 3, 3], examples(0, telling_texts=True)))
    assert result.chosen.features
    assert result.chosen.validation > 0.95


def test_the_result_repeats_is_ordered_and_holds_no_text(stored):
    run = stored([2, 2, 3])
    result = search_ensemble(*run)
    text = result.model_dump_json()
    assert EnsembleResult.model_validate_json(text) == search_ensemble(*run)
    assert "secret" not in text
    scores = [entry.validation for entry in result.leaderboard]
    assert scores == sorted(scores, reverse=True)
    assert len({entry.model_dump_json() for entry in result.leaderboard}) == len(scores) > 5
    assert result.chosen in result.leaderboard


def test_no_search_ships_the_best_trial(stored):
    result = search_ensemble(*stored([3, 1, 3], trials=0))
    assert result.leaderboard == [result.chosen] == [result.best_single]
    assert result.chosen.members == ["pin1"]


def test_only_complete_trials_with_weights_are_members(stored):
    spec, data, records, folder = stored([1, 1, 2, 2])
    folder.weights(0).rename(folder.root / "gone")
    records[1] = records[1].model_copy(update={"status": "pruned"})
    result = search_ensemble(spec, data, records, folder)
    assert {trial for entry in result.leaderboard for trial in entry.trials} == {2, 3}
    with pytest.raises(RunError, match="no complete trial has weights"):
        search_ensemble(spec, data, records[:2], folder)


@pytest.mark.parametrize(("limit", "count", "merged"), [(1, 1, True), (5, 3, True), (9, 9, False)])
def test_the_limit_on_transformers_holds(stored, limit, count, merged):
    result = search_ensemble(*stored([2, 2, 2], max_transformers=limit, features=[]))
    assert (result.chosen.transformers, result.chosen.merged) == (count, merged)
    assert all(entry.transformers <= limit for entry in result.leaderboard)


def test_pins_are_scored_and_predict_held_out_rows(stored):
    pins = [
        {"name": "pair", "members": ["pin2", "pin0"]},
        {"name": "rich", "members": ["pin0"], "features": ["phrasal"], "combiner": "linear"},
        {"name": "broken", "members": ["pin0", "failed"]},
    ]
    run = stored([3, 1, 3], examples(0, telling_texts=True), trials=0, pins=pins)
    settings = run[0].ensemble
    assert settings.pinned_members == {"pin0", "pin2", "failed"}
    board = search_ensemble(*run).leaderboard
    assert {entry.name: entry.trials for entry in board} == {"pair": [2, 0], "rich": [0], None: [1]}

    held = examples(1, telling_texts=True)
    members = {"pin0": noisy(held, 3, 7), "pin2": noisy(held, 3, 8)}
    unlabelled = Examples("similarity", held.texts, None)
    _, data, records, folder = run
    pool = Pool(settings, data, {n: folder.load_predictions(n) for n in range(3)}, seed=0)
    pair, rich = (
        pool.predict(pinned_design(pin, records), unlabelled, [members[m] for m in pin.members])
        for pin in settings.pins[:2]
    )
    np.testing.assert_allclose(pair, (members["pin0"] + members["pin2"]) / 2, atol=0.06)
    assert score("pearson", held, rich) > 0.99
    assert pinned_design(settings.pins[2], records) is None


@pytest.mark.parametrize(
    ("pins", "message"),
    [
        ([{"name": "a", "members": ["x"], "features": ["tfidf"]}], "takes no features"),
        ([{"name": "a", "members": ["x"]}] * 2, "two pins are named 'a'"),
    ],
)
def test_impossible_pins_are_refused(pins, message):
    with pytest.raises(ValidationError, match=message):
        Ensemble(pins=pins)


def test_what_would_stop_the_stage_is_found_before_training(stored, tmp_path):
    spec, data, *_ = stored([], lexicon=tmp_path / "missing.tsv")
    with pytest.raises(InputError, match=r"ensemble\.lexicon: .* cannot be read"):
        check_ensemble(spec, data)
    pin = {"name": "a", "members": ["x"], "features": ["tfidf"], "combiner": "ridge"}
    spec, data, *_ = stored([], Examples("text_class", [("a",)], ["x"], ("x",)), pins=[pin])
    with pytest.raises(InputError, match="the target is text_class"):
        check_ensemble(spec, data)


@pytest.mark.parametrize(("encoders", "expected"), [("aaa", [0, 1, 2]), ("abc", [0])])
def test_a_lucky_seed_does_not_ship_without_its_repeats(stored, encoders, expected):
    spec, data, records, folder = stored([1, 1, 1], encoders=encoders)
    lucky = folder.load_predictions(0)
    # Three rows err a little more, which is clear of half a standard error and not of two.
    other = lucky + 0.3 * np.sign(lucky - data.scored.gold) * (np.arange(len(lucky)) < 3)
    pool = Pool(spec.ensemble, data, {0: lucky, 1: other, 2: other}, seed=0)
    leaders = Judge(pool).leaders({each.number: each.recipe for each in records})
    assert pool.score(Design((0, 1, 2))) < pool.score(Design((0,)))
    assert sorted(leaders.trials) == expected
