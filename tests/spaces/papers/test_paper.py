from itertools import combinations

import pytest

from taskpick.spaces.errors import InputError
from taskpick.spaces.papers.paper import PAPERS, load_paper, origins, select_rows


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("mahajan/table4", 7),
        ("mahajan/table5", 15),
        ("mahajan/table5/1", 1),
        ("mahajan/table6", 10),
        ("Mahajan", 33),
        ("yang/table3", 13),
        ("yang/no-phase1", 3),
        ("yang/fusion/", 4),
    ],
)
def test_a_name_stands_for_the_rows_under_it(name, count):
    (rows,) = select_rows([name, name]).values()
    assert len(rows) == count


def test_an_unknown_name_gets_the_nearest():
    with pytest.raises(InputError, match="Did you mean 'mahajan/table4'"):
        select_rows(["mahajan/tabel4"])


def test_table5_has_every_subset_of_four_members_and_shares_table4s_best():
    rows = load_paper("mahajan").rows
    found = {frozenset(rows[f"table5/{number}"].members) for number in range(1, 16)}
    four = rows["table5/15"].members
    assert found == {frozenset(some) for size in range(1, 5) for some in combinations(four, size)}
    assert rows["table5/1"].members == rows["table4/iteration4"].members


@pytest.mark.parametrize("name", PAPERS)
def test_each_claim_is_what_the_published_figures_say(name):
    paper = load_paper(name)
    for claim in paper.claims.values():
        better, than = (paper.rows[row].published[claim.set] for row in (claim.better, claim.than))
        assert better > than


@pytest.mark.parametrize("name", PAPERS)
def test_every_member_is_used_and_every_encoder_can_be_had(name):
    paper = load_paper(name)
    assert set(paper.members_of(list(paper.rows))) == set(paper.members)
    assert all(hub_id or encoder in origins() for encoder, hub_id in paper.encoders.items())
