"""This module draws samples and splits that stay the same when rows are added or reordered.

Each row, or group of rows, draws a lot from its own content and the seed. A part takes the lowest
lots until it is full, so new rows can push out only the old ones with the highest lots. A test
share is as large as the lots below that share make it, so that new rows push out none.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from taskpick.spaces.audit.id_columns import IdColumns
from taskpick.spaces.audit.keys import lots
from taskpick.spaces.examples import Examples
from taskpick.spaces.kinds import names_in

Rules = Literal[1, 2, 3]
"""How rows are split and sources cleared. A run keeps the rules that it began with, and
`old_rules.py` holds all but today's."""
TODAY: Rules = 3

LEARNED_SPLITS = ("train", "validation")
"""Validation rows count, because they choose the members and fit their combiner."""

_SCORE_STRATA = 5


class Splits(BaseModel, frozen=True):
    """Records where each of the target's rows went, by `row_hash`. It holds no text and no id."""

    rules: Rules
    rows: dict[str, list[str]]
    """`train`, `validation` if there is one, `test` and the held-out sets, each in its order."""
    folds: list[int]
    """The fold that scores each training row; empty where there is a validation set."""
    units: dict[str, list[int]] = {}
    """Each row's unit, for the splits in which some rows share one."""
    ids: dict[str, list[str]] = {}
    """The `id_hash` of each patient or document that a split has."""
    id_columns: IdColumns | None = None


def has_signs(rules: Rules) -> bool:
    """Say whether a run's row hashes tell `HER2+` from `HER2-`."""
    return rules > 2


def lowest_lots(
    numbers: NDArray[np.uint64], most: int | None, seed: int, turns: Sequence[int] | None = None
) -> Sequence[int]:
    """Draw at most `most` positions, in file order. Rows with lower `turns` come first."""
    if most is None or len(numbers) <= most:
        return range(len(numbers))
    order = np.lexsort((lots(numbers, seed), np.array(turns or [0] * len(numbers))))
    return sorted(order[:most].tolist())


@dataclass(frozen=True)
class Groups:
    """Describes the groups of rows that are placed whole. The arrays have one entry a group."""

    of_row: NDArray[np.intp]
    """Each row's group; this array alone has one entry a row."""
    sizes: NDArray[np.intp]
    strata: NDArray[np.intp]
    numbers: NDArray[np.uint64]
    """What the group's lot is drawn from."""

    @classmethod
    def of(cls, examples: Examples, groups: Sequence[int], numbers: NDArray[np.uint64]) -> "Groups":
        """Gather rows by group. The row with the lowest number lends it to its group."""
        _, of_row, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        strata = label_strata(examples, _SCORE_STRATA)
        firsts = np.cumsum(sizes) - sizes
        lender = np.lexsort((numbers, of_row))[firsts]
        middle = np.lexsort((strata, of_row))[firsts + sizes // 2]
        return cls(of_row, sizes, strata[middle], numbers[lender])

    def rows(self, chosen: NDArray[np.bool_]) -> list[int]:
        return [*np.flatnonzero(chosen[self.of_row]).tolist()]

    def rows_below(self, free: NDArray[np.bool_], share: float, seed: int) -> int:
        """Count the rows of the free groups whose lots lie in the lowest `share` of all values."""
        return int(self.sizes[free & (lots(self.numbers, seed) / 2.0**64 < share)].sum())

    def deviation(self, among: NDArray[np.bool_], share: float) -> float:
        """Return the standard deviation, in rows, of `rows_below` for the given groups."""
        return float(np.sqrt(share * (1 - share) * (self.sizes[among] ** 2).sum()))

    def draw(
        self, free: NDArray[np.bool_], size: int, seed: int, slack: float
    ) -> NDArray[np.bool_]:
        """Choose among the free groups some that hold `size` rows, or as nearly as they can.

        Each stratum gets its share, give or take `slack` standard deviations of a random draw.
        Every stratum held to an exact share would have its own rows pushed out by new ones.
        """
        order = np.flatnonzero(free)
        order = order[np.argsort(lots(self.numbers[order], seed), kind="stable")]
        sizes, strata = self.sizes[order], self.strata[order]
        share = min(1.0, size / max(1, sizes.sum()))
        expected = share * np.bincount(strata, sizes)
        leeway = slack * np.sqrt(share * (1 - share) * np.bincount(strata, sizes**2))
        least = np.maximum(np.floor(expected - leeway + 1e-9), expected >= 1)
        most = np.minimum(np.ceil(expected + leeway - 1e-9), np.bincount(strata, sizes) - 1)
        chosen = np.zeros(len(free), np.bool_)
        taken, room = [0] * len(expected), size
        queue = np.column_stack([order, sizes, strata]).tolist()
        for limits, whole in ((least.tolist(), True), (most.tolist(), False), (None, False)):
            closed = set()
            for group, rows, stratum in queue:
                if chosen[group] or rows > room or stratum in closed:
                    continue
                # Passing over a group for a smaller one would favour small groups.
                if limits and taken[stratum] + (rows if whole else 1) > limits[stratum]:
                    closed.add(stratum)
                    continue
                chosen[group] = True
                taken[stratum] += rows
                room -= rows
        left = order[~chosen[order]]
        if room > 0 and len(left) > 1:
            smallest = left[self.sizes[left].argmin()]
            chosen[smallest] = self.sizes[smallest] < 2 * room or room == size
        return chosen


def label_strata(examples: Examples, score_strata: int) -> NDArray[np.intp]:
    """Number each row's stratum: its rarest class or tag, or its quantile of the scores."""
    if examples.form.is_score:
        edges = np.quantile(examples.gold, np.linspace(0, 1, score_strata + 1)[1:-1])
        return np.searchsorted(edges, examples.gold) + np.searchsorted(
            edges, examples.gold, "right"
        )
    counts = Counter(name for label in examples.gold for name in names_in(label))
    number = {name: position for position, name in enumerate(examples.classes)}
    rarest = (min(((counts[n], n) for n in names_in(y)), default=None) for y in examples.gold)
    # The rows with no class at all make a stratum of their own.
    return np.array([number[each[1]] if each else len(number) for each in rarest], np.intp)
