"""The learning curve's design and arithmetic, on planted curves."""

import numpy as np
import pytest

from taskpick.search.followup.curves import Measured, curve_sizes, draw_curve, trial_on_part
from taskpick.spaces.errors import InputError
from taskpick.spaces.examples import Examples
from taskpick.spaces.recipe import Recipe
from taskpick.spaces.search_data import Fold, SearchData

RECIPE = Recipe(encoder="any", mode="bi", sources=("extra",))
SIZES = (100, 200, 400, 800)
GOLD, NOISE = np.linalg.qr(np.c_[np.ones(800), np.random.default_rng(0).normal(size=(800, 2))])[
    0
].T[1:]
DATA = SearchData(Examples("text_score", [("a",)] * 800, [*GOLD]), None, (), {}, "pearson")


def planted(pearson, failing=()):
    """Trials whose predictions have exactly the correlation that `pearson` gives."""
    return [
        Measured(
            helped, rows, repeat, None if rows in failing else r * GOLD + (1 - r * r) ** 0.5 * NOISE
        )
        for helped in (True, False)
        for rows in SIZES
        for repeat in range(2)
        for r in [pearson(helped, rows)]
    ]


def power_law(helped, rows):
    return 1 - 2 * (rows * (3 if helped else 1)) ** -0.3


def test_a_power_law_is_extended_and_the_sources_worth_is_found():
    curve = draw_curve(RECIPE, DATA, planted(power_law))
    for helped, line in ((True, curve.with_sources), (False, curve.without_sources)):
        found = {each.rows: each.score for each in (*line.points, *line.forecast)}
        assert found == pytest.approx({n: power_law(helped, n) for n in (*SIZES, 1600, 3200)})
    assert curve.worth.low <= curve.worth.mean == 1600 <= curve.worth.high
    assert curve.answer.startswith("More labels should help")
    rise = curve.with_sources.rise
    assert rise.mean == pytest.approx(power_law(True, 800) - power_law(True, rise.from_rows))
    assert "(extra) are worth 1,600 more labelled rows" in curve.answer


def test_a_forecast_is_less_sure_where_the_choice_of_rows_matters():
    def width(luck):
        # The two repeats differ at the smallest size only, which has least say in the slope.
        up, down = (
            planted(lambda h, n, s=s: power_law(h, n) + s * luck * (n == 100)) for s in (1, -1)
        )
        doubled = draw_curve(RECIPE, DATA, [*up[::2], *down[1::2]]).without_sources.forecast[0]
        return doubled.high - doubled.low

    # The variance of two scores 0.2 apart is 0.02: over 7 at that size, and over the 3 sizes.
    assert width(0.0) < 2 * 1.645 * (0.02 / 7 / 3) ** 0.5 < width(0.1)


def test_a_flat_curve_says_so_and_caps_the_worth():
    curve = draw_curve(RECIPE, DATA, planted(lambda helped, rows: 0.8 if helped else 0.7))
    assert curve.answer.startswith("More labels would add little")
    assert "worth at least 7,200 more" in curve.answer


def test_failed_sizes_are_left_out_and_named():
    curve = draw_curve(RECIPE, DATA, planted(power_law, failing=SIZES[:3]))
    assert ([p.rows for p in curve.with_sources.points], curve.worth) == ([800], None)
    assert "12 of 16 trainings collapsed" in curve.answer


def test_parts_are_nested_keep_each_class_and_never_hold_a_scored_row():
    labels = ["rare" if row % 8 == 0 else "common" for row in range(96)]
    rows = Examples("text_class", [("a",)] * 96, labels, ("common", "rare"))
    halves = tuple(range(48)), tuple(range(48, 96))
    data = SearchData(rows, None, (Fold(*halves), Fold(*halves[::-1])), {"extra": rows}, "auroc")
    parts = [trial_on_part(RECIPE, data, size, 0)[1].folds[0] for size in curve_sizes(96)]
    assert [len(part.train_rows) for part in parts] == [6, 12, 24, 48]
    assert {part.scored_rows for part in parts} == {halves[1]}
    first, second, third, whole = (set(part.train_rows) for part in parts)
    assert first < second < third < whole == set(halves[0])
    assert "rare" in {labels[row] for row in second}
    with pytest.raises(InputError, match="needs at least 24"):
        curve_sizes(23)
