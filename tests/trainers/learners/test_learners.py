"""The contract that every learner and its predictor keep, and how they read long texts."""

import random
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from taskpick.spaces.examples import Examples
from taskpick.spaces.kinds import KINDS
from taskpick.spaces.spec.encoders import Encoder
from taskpick.spaces.spec.training import Training
from taskpick.trainers.labels.table import decode
from taskpick.trainers.learners.interface import Contexts
from taskpick.trainers.learners.member import Member, load_member, write_files
from taskpick.trainers.learners.record import TrialRecord
from taskpick.trainers.learners.trial import LEARNERS, run_trial
from taskpick.trainers.statistics.metrics import score
from taskpick.trainers.steps.loop import Log

TINY = "google/bert_uncased_L-2_H-128_A-2"
USES = {
    "fine-tuning": {"training": {"epochs": 12, "learning_rate": 1e-3}},
    "n-grams": {"name": "ngrams"},
    "key sentence": {"name": "key_sentence"},
    "vectors": {"learner": "linear"},
    "vectors apart, and n-grams": {"learner": "linear", "mode": "bi", "ngrams": True},
    "joint": {"name": "joint", "passes": [{"name": TINY, "mode": "bi"}]},
    "frozen tagger": {"name": "frozen_tagger", "passes": [{"name": TINY, "mode": "bi"}]},
}
ONLY_FOR = {
    "key sentence": ("text_class", "multi_label", "text_score"),
    "frozen tagger": ("tagging",),
}
FILLER = "The wound is clean and dry. Vital signs were stable overnight. "


def pairings(kinds):
    for use, kind in product(USES, kinds):
        if kind in ONLY_FOR.get(use, kinds):
            yield use, kind


@pytest.fixture(scope="module")
def recipe_of(tiny_encoder):
    def make(use, **settings):
        encoder = Encoder.model_validate({"name": tiny_encoder, **USES[use]})
        return encoder.recipe((), {}, encoder.training.model_copy(update=settings))

    return make


def fit(recipe, data, rows):
    learner = LEARNERS[recipe.learner](TrialRecord(recipe=recipe), data, Contexts(data), Log())
    return learner.fit(rows, "fold")


@pytest.mark.parametrize(("use", "kind"), [*pairings(KINDS)])
def test_a_predictor_learns_and_predicts_the_same_once_loaded(
    recipe_of, search_data, made_up, tmp_path, use, kind
):
    data, new = search_data(kind), made_up(kind, seed=5)
    predictor = fit(recipe_of(use), data, range(len(data.train)))
    found = predictor.predict(new.texts)
    assert found.dtype == np.float32
    assert score(data.metric, new, found) > 0.7
    write_files(tmp_path, Member([predictor]).files())
    loaded = load_member(tmp_path, "cpu")
    np.testing.assert_allclose(loaded.predict(new.texts), found, atol=1e-3)
    alone = loaded.predict(new.texts[:1])
    np.testing.assert_allclose(alone, found[: len(alone)], atol=1e-3)
    assert loaded.predict([]).shape == (0, *found.shape[1:])
    assert not any(loaded.cut_rows(new.texts))
    assert {path.suffix for path in tmp_path.rglob("*.*")} <= {".json", ".safetensors"}


@pytest.mark.parametrize("use", [use for use, _ in pairings(["text_class"])])
def test_a_fit_repeats_and_sees_no_label_outside_its_rows(recipe_of, search_data, use):
    data, recipe = search_data("text_class"), recipe_of(use, epochs=1)
    other = replace(data.train, labels=[*data.train.labels[:24], *["stop"] * 24])
    first, second = (fit(recipe, each, range(24)) for each in (data, replace(data, train=other)))
    np.testing.assert_array_equal(first.predict(other.texts), second.predict(other.texts))


@pytest.mark.parametrize(("use", "kind"), [*pairings(["tagging"])])
def test_a_word_with_no_tokens_is_outside(recipe_of, search_data, use, kind):
    data = search_data(kind)
    rows = replace(data.train, texts=[("\uf0b7", "take", "\u200b", "aspirin", "\u200b")])
    found = fit(recipe_of(use), data, range(48)).predict(rows.texts)
    [tags] = decode(rows, found)
    assert (tags[::2], tags[3]) == (("O", "O", "O"), "B-drug")


def notes(count, seed):
    draw, labels = random.Random(seed), ["no", "yes"] * (count // 2)
    said = {"yes": "He smokes two packs a day. ", "no": "He walks two miles a day. "}
    texts = [(FILLER * draw.randint(3, 5) + said[y] + FILLER * draw.randint(0, 1),) for y in labels]
    return Examples("text_class", texts, labels, ("no", "yes"))


@pytest.mark.parametrize("use", [use for use, _ in pairings(["text_class"])])
def test_a_sentence_past_the_first_passage_decides(recipe_of, search_data, use):
    data, new = replace(search_data("text_class"), train=notes(16, 0)), notes(20, 1)
    predictor = fit(recipe_of(use, passage_length=24, batch_size=4), data, range(16))
    assert decode(new, predictor.predict(new.texts)) == new.labels


@pytest.mark.parametrize("mode", ["cross", "bi"])
@pytest.mark.parametrize("side", [0, 1])
def test_the_end_of_either_text_of_a_long_pair_counts(recipe, search_data, mode, side):
    predictor = fit(recipe(mode, passage_length=16), search_data(), range(16))
    pairs = [(FILLER * 4 + end, FILLER * 3)[:: 1 - 2 * side] for end in ("start", "stop")]
    first, second = predictor.predict(pairs)
    assert first != second
    assert predictor.predict([("a", "b"), pairs[0]])[1] == pytest.approx(first, abs=1e-3)


@pytest.mark.parametrize("use", ["fine-tuning", "vectors"])
def test_a_cut_that_the_user_set_is_kept_and_counted(recipe_of, search_data, use):
    data = search_data("text_class")
    texts = [("stop",), (FILLER * 3 + "start",), (FILLER * 3 + "stop",)]
    predictor = fit(recipe_of(use, max_length=16), data, range(16))
    assert predictor.cut_rows(texts) == [False, True, True]
    np.testing.assert_allclose(*predictor.predict(texts)[1:], atol=1e-6)


def test_a_fine_tuning_with_no_time_gives_up_untrained(recipe_of, search_data):
    data = replace(search_data("text_class"), train=notes(48, 7))
    outcome = run_trial(TrialRecord(recipe=recipe_of("fine-tuning"), time_allowed=0.0), data)
    assert (outcome.status, outcome.losses) == ("pruned", {})
    assert outcome.reason.startswith("too slow")


def test_a_trial_that_must_finish_learns_from_a_sample_of_many_rows(recipe, search_data):
    data = search_data("text_class", rows=6000)
    trial = TrialRecord(recipe=recipe(epochs=3), time_allowed=0.0, must_finish=True)
    outcome = run_trial(trial, data)
    share = outcome.sampled_rows / len(data.train)
    assert share * len(data.folds[0].train_rows) == pytest.approx(2000, abs=2)
    assert outcome.training.epochs == 1
    steps = outcome.losses["target/fold0"][-1][0]
    assert steps == pytest.approx(2000 / outcome.training.batch_size, rel=0.05)
    assert len(outcome.predictions) == len(data.scored) and outcome.score > 0.9


@pytest.mark.parametrize(("use", "kind"), [("key sentence", "text_class"), ("n-grams", "tagging")])
def test_an_iterated_fit_with_no_time_ends_early_with_a_model(recipe_of, search_data, use, kind):
    data, recipe = search_data(kind), recipe_of(use)
    whole, ample, short = (
        run_trial(TrialRecord(recipe=recipe, time_allowed=seconds), data)
        for seconds in (None, 1e6, 1e-6)
    )
    np.testing.assert_array_equal(ample.predictions, whole.predictions)
    assert short.status == "complete"
    assert not np.allclose(short.predictions, whole.predictions, atol=0.01)


def test_a_trial_with_time_to_spare_is_unchanged(recipe, search_data):
    request = TrialRecord(recipe=recipe())
    plain, timed = (
        run_trial(r, search_data())
        for r in (request, request.model_copy(update={"time_allowed": 1e6}))
    )
    assert (timed.score, timed.training) == (plain.score, plain.training)


def test_a_linear_models_probabilities_stay_near_the_base_rate_on_noise(recipe_of, search_data):
    data = search_data("text_class", rows=200)
    labels = np.random.default_rng(0).choice(["start", "stop"], 200, p=[0.8, 0.2]).tolist()
    noise = replace(data.train, labels=labels)
    recipe = recipe_of("n-grams").model_copy(update={"training": Training()})
    found = fit(recipe, replace(data, train=noise), range(200)).predict(noise.texts)[:, 1]
    assert np.abs(found - labels.count("stop") / 200).max() < 0.15


def test_a_linear_model_stretches_a_rare_class_but_not_one_without_rows(recipe_of, search_data):
    def rows(count, seed):
        generator, texts, labels = random.Random(seed), [], []
        for number in range(count):
            own = ["cough"] * (number % 2) + ["rash"] * (number % 25 == 0)
            filler = [f"w{generator.randrange(300)}" for _ in range(30)]
            cues = [name[:1] * generator.randint(1, 2) + "x" for name in own]
            texts.append((" ".join([*filler, *cues]),))
            labels.append(tuple(own))
        return Examples("multi_label", texts, labels, ("cough", "never", "rash"))

    train, new = rows(200, 0), rows(200, 1)
    data = replace(search_data("multi_label"), train=train)
    found = fit(recipe_of("n-grams"), data, range(len(train))).predict(new.texts)
    assert np.median(found[::25, 2]) > 0.18  # With one scale for all the classes, it is 0.13.
    assert found[:, 1].max() < 0.01
