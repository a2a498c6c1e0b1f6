import numpy as np
import pytest

from taskpick.trainers.statistics.comparisons import fisher_z_p, paired_lead


@pytest.mark.parametrize(("other", "p"), [(0.8864, 0.07), (0.8914, 0.13), (0.8854, 0.06)])
def test_fisher_z_gives_the_p_values_that_yang_et_al_published(other, p):
    assert round(fisher_z_p(0.9065, other, 412), 2) == p


def test_the_paired_test_sees_a_lead_that_fisher_z_misses():
    gold, noise = np.random.default_rng(0).normal(size=(2, 412))
    first, second = gold + 0.5 * noise, gold + 0.52 * noise
    scores = [np.corrcoef(gold, each)[0, 1] for each in (first, second)]
    assert paired_lead("pearson", gold, first, second).p < 0.01
    assert fisher_z_p(*scores, 412) > 0.2
