"""What a time budget keeps for the end of a run."""

import time

import pytest

from taskpick.search.planning.state import RunClock
from taskpick.search.store.study import TrialRecord
from taskpick.spaces.recipe import Recipe

BUDGET, FOLDS, TRAINING = 600, 3, 30


def trial(number, score, encoder="a", sources=(), scoring_seconds=1, **recipe):
    """Its fold models took `scoring_seconds` in all over the validation rows."""
    recipe = Recipe(encoder=encoder, mode="bi", sources=sources, **recipe)
    times = {"scoring_seconds": scoring_seconds, "seconds": TRAINING}
    return TrialRecord(
        recipe=recipe, number=number, score=score, fold_scores=(score,) * FOLDS, **times
    )


def clock(members, test_load=0, spent=0, slots=1):
    return RunClock(time.monotonic(), BUDGET / 60, spent, test_load, lambda: members, slots)


def kept_for(members, test_load, slots=1):
    """Give the seconds that trials lose to scoring these members and their baselines."""
    return clock([]).left_for_trials - clock(members, test_load, slots=slots).left_for_trials


@pytest.mark.parametrize("test_load", [1, 10, 100])
def test_every_fold_model_of_the_best_member_has_time_to_read_the_test_rows(test_load):
    reading = FOLDS * test_load
    assert reading < kept_for([trial(0, 0.5)], test_load) < 4 * reading


def test_less_is_kept_for_one_model_than_for_folds_and_for_two_workers_than_for_one():
    usual = kept_for([trial(0, 0.5)], 10)
    assert kept_for([trial(0, 0.5, refit=True)], 10) < usual / 2
    assert kept_for([trial(0, 0.5)], 10, slots=2) == pytest.approx(usual / 2, rel=0.1)


def test_time_is_kept_to_train_the_baseline_with_no_sources_unless_a_trial_has():
    with_sources = trial(0, 0.5, sources=("s",))
    untried, tried = kept_for([with_sources], 1), kept_for([with_sources, trial(1, 0.4)], 1)
    assert untried - tried == pytest.approx(TRAINING, abs=1)


def test_more_is_kept_for_tagged_documents_than_for_as_many_tagged_sentences():
    sentences, documents = (
        RunClock(time.monotonic(), BUDGET / 60, rows=400, tagged_words=200 * words)
        for words in (20, 250)
    )
    assert sentences.left_for_trials - 5 > documents.left_for_trials > 0.9 * BUDGET


def test_many_slow_members_leave_most_of_the_budget_to_trials():
    members = [trial(number, 0.5, encoder=f"e{number}") for number in range(8)]
    assert kept_for(members[:1], 25) < kept_for(members, 25) < BUDGET / 2


def test_members_that_there_is_no_time_to_score_are_not_shipped():
    quick = trial(3, 0.4, "ngrams", scoring_seconds=0)
    members = [trial(0, 0.9), trial(1, 0.8), trial(2, 0.7, "b"), quick]
    assert clock(members, 10).too_slow_to_ship() == set()
    # Each takes half a minute, and another encoder adds more than a second trial of the best.
    assert clock(members, 10, spent=BUDGET - 70).too_slow_to_ship() == {1}
    assert clock(members, 10, spent=BUDGET - 10).too_slow_to_ship() == {0, 1, 2}
    assert clock(members[:3], 10, spent=2 * BUDGET).too_slow_to_ship() == {1, 2}


def test_running_trials_are_stopped_only_once_the_budget_is_as_good_as_spent():
    assert not clock([trial(0, 0.5)], spent=0.9 * BUDGET).is_overdue
    assert clock([trial(0, 0.5)], spent=1.05 * BUDGET).is_overdue


def test_a_run_without_a_time_budget_is_never_late():
    endless = RunClock(time.monotonic(), None, 1e6, 1e6, lambda: [trial(0, 0.5), trial(1, 0.4)])
    assert not (endless.is_overdue or endless.scoring_deadline or endless.too_slow_to_ship())
