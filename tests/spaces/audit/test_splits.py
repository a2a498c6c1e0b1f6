from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from taskpick.spaces.audit.distributions import agreement
from taskpick.spaces.audit.groups import link_groups
from taskpick.spaces.audit.old_rules import deal, sample_positions
from taskpick.spaces.examples import Examples


def classed(labels):
    return Examples("text_class", [("x",)] * len(labels), labels, tuple(sorted(set(labels))))


@given(
    labels=st.lists(st.sampled_from("aaabbc"), min_size=20, max_size=200),
    seed=st.integers(0, 99),
)
def test_parts_have_exact_sizes_and_their_share_of_each_class(labels, seed):
    rows = len(labels)
    sizes = [rows - rows // 5 - rows // 7, rows // 5, rows // 7]
    parts = deal(classed(labels), range(rows), sizes, seed)
    assert [len(part) for part in parts] == sizes
    assert sorted(row for part in parts for row in part) == list(range(rows))
    for part in parts:
        found = Counter(labels[row] for row in part)
        for label, count in Counter(labels).items():
            assert abs(found[label] - count * len(part) / rows) < 2


@given(groups=st.lists(st.integers(0, 30), min_size=10, max_size=100))
def test_groups_stay_whole(groups):
    half = len(groups) // 2
    a, b = deal(classed(["a"] * len(groups)), groups, [half, len(groups) - half], 0)
    assert not {groups[row] for row in a} & {groups[row] for row in b}


def test_scores_are_stratified_and_the_seed_matters():
    scores = np.random.default_rng(0).exponential(size=200).tolist()
    examples = Examples("similarity", [("x", "y")] * 200, scores)
    tests = [deal(examples, range(200), [160, 40], seed)[1] for seed in (0, 0, 1)]
    assert tests[0] == tests[1] != tests[2]
    for test in tests:
        assert sum(scores[row] > np.quantile(scores, 0.9) for row in test) == 4


@given(links=st.lists(st.tuples(st.integers(0, 25), st.integers(0, 25)), max_size=60))
def test_no_sentence_is_in_two_groups(links):
    owner = {}
    for link, group in zip(links, link_groups(links, 8, range(len(links))), strict=True):
        if group is not None:
            assert all(owner.setdefault(end, group) == group for end in link)


def test_a_chain_is_cut_only_as_much_as_needed():
    chain = [(n, n + 1) for n in range(100)]
    assert len(set(link_groups(chain, 101, range(100)))) == 1
    sizes = Counter(link_groups(chain, 20, np.random.default_rng(0).permutation(100)))
    assert 4 <= sizes.pop(None) <= 10
    assert max(sizes.values()) <= 22


def test_a_larger_sample_contains_a_smaller_one():
    small, large = (sample_positions(100, most, seed=3) for most in (10, 30))
    assert set(small) < set(large)
    assert small != list(range(10))


def test_alpha_equals_its_definition_by_pairs():
    ratings = np.array([[1, 2, np.nan], [3, 3, 4], [0, np.nan, np.nan], [np.nan, 1, 0], [4, 4, 2]])
    units = [row[~np.isnan(row)] for row in ratings if (~np.isnan(row)).sum() > 1]
    every = np.concatenate(units)
    observed = sum(((u[:, None] - u) ** 2).sum() / (len(u) - 1) for u in units) / len(every)
    expected = ((every[:, None] - every) ** 2).sum() / (len(every) * (len(every) - 1))
    assert agreement(ratings).alpha == pytest.approx(1 - observed / expected)
