import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from taskpick.search.sampling.domain import Domain
from taskpick.search.sampling.evidence import RecipeSpace
from taskpick.spaces.spec.model import Spec

NAMES = "abcdef"
SWITCHES = dict.fromkeys(NAMES, CategoricalDistribution([False, True]))
subsets = st.sets(st.sampled_from(NAMES), max_size=3)


@given(subsets, st.lists(subsets, max_size=2), st.none() | st.integers(0, 6))
def test_every_way_to_make_a_point_keeps_the_rules(required, together, limit):
    domain = Domain(SWITCHES, required=required, together=together, max_sources=limit)
    rng = np.random.default_rng(0)
    drawn = domain.random(20, rng, [0])
    repaired = domain.repair(np.append(rng.integers(2, size=6), 0.0), rng)
    points = np.vstack([drawn, domain.smallest(0), repaired, domain.neighbours(drawn[0])])
    assert domain.allows(points).all()
    for point in points:
        chosen = {name for name, on in domain.decode(point).items() if on}
        assert chosen >= required
        assert all(group <= chosen or not group & chosen for group in together)
        assert limit is None or len(chosen) <= max(limit, domain.required.sum())


def test_at_the_size_limit_a_neighbour_swaps_sources():
    domain = Domain(SWITCHES, max_sources=1)
    neighbours = domain.neighbours(np.array(domain.encode({"a": True})))
    assert sorted(neighbours.sum(axis=1)) == [0, 1, 1, 1, 1, 1]


def test_ranges_follow_the_settings_type_and_recipes_map_back_to_parameters():
    ranges = {
        "epochs": {"low": 1, "high": 9},
        "weight_decay": {"low": 0, "high": 1},
        "learning_rate": {"low": 1e-5, "high": 1e-3, "log": True},
        "target_in_stage": [False, True],
    }
    spec = Spec(target={"path": "t"}, sources=["stsb", "rqe"], encoders=["e"], ranges=ranges)
    space = RecipeSpace(spec)
    assert space.distributions["epochs"] == IntDistribution(1, 9)
    assert space.distributions["weight_decay"] == FloatDistribution(0, 1)
    assert space.domain.sources == ["source.stsb", "source.rqe"]
    for point in space.domain.random(10, np.random.default_rng(0), [0]):
        params = space.domain.decode(point)
        assert space.params(space.recipe(params)) == params
        assert space.domain.encode(params) == pytest.approx(point)
    assert space.params(space.recipe(params | {"epochs": 10})) == {}
