import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import accuracy_score, f1_score

from taskpick.spaces.examples import Examples
from taskpick.trainers.statistics.intervals import score_labels
from taskpick.trainers.statistics.metrics import METRICS, bootstrap_weights, weighted_scores


def similarity(gold):
    return Examples("similarity", [("a", "b")] * len(gold), list(gold))


def noisy_pairs(seed, rows=60):
    generator = np.random.default_rng(seed)
    gold = generator.normal(size=rows)
    return gold, (0.8 * gold + 0.6 * generator.normal(size=rows)).astype(np.float32)


def test_correlations_match_scipy_whatever_the_units():
    gold, predicted = noisy_pairs(0)
    gold = gold.round(1) + 1e6
    assert METRICS["pearson"](gold, predicted) == pytest.approx(stats.pearsonr(gold, predicted)[0])
    assert METRICS["spearman"](gold, predicted) == pytest.approx(
        stats.spearmanr(gold, predicted)[0]
    )


def test_constant_predictions_have_no_correlation():
    assert np.isnan(METRICS["pearson"]([1, 2, 3], [0.1, 0.1, 0.1]))


def test_class_metrics_match_scikit_learn():
    generator = np.random.default_rng(0)
    gold, predicted = generator.choice(list("abc"), 50), generator.choice(list("abd"), 50)
    assert METRICS["macro_f1"](gold, predicted) == pytest.approx(
        f1_score(gold, predicted, average="macro")
    )
    assert METRICS["accuracy"](gold, predicted) == pytest.approx(accuracy_score(gold, predicted))


def test_span_f1_needs_exact_bounds_and_type():
    gold = [("B-x", "I-x", "O", "B-y"), ("B-x", "B-x")]
    predicted = [("I-x", "I-x", "O", "B-x"), ("B-x", "I-x")]
    assert METRICS["span_f1"](gold, predicted) == pytest.approx(2 * 1 / (4 + 3))


def test_weights_equal_repeating_the_rows():
    gold, predicted = noisy_pairs(1)
    weights = bootstrap_weights(len(gold), 3, seed=0)
    repeated = [
        stats.pearsonr(np.repeat(gold, counts), np.repeat(predicted, counts))[0]
        for counts in weights.astype(int)
    ]
    assert weighted_scores("pearson", similarity(gold), predicted, weights) == pytest.approx(
        repeated
    )


def test_intervals_cover_the_true_correlation_about_as_often_as_they_claim():
    scores = [
        score_labels("pearson", gold, predicted) for gold, predicted in map(noisy_pairs, range(150))
    ]
    assert 0.89 <= np.mean([each.low <= 0.8 <= each.high for each in scores]) <= 0.99


def test_an_undefined_score_is_none():
    undefined = score_labels("pearson", [1, 2, 3], np.ones(3, np.float32))
    assert (undefined.score, undefined.low, undefined.n) == (None, None, 3)
