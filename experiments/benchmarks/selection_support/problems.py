"""Problems with a known truth. They were fixed before the sampler was written.

Seeds below `FIRST_REPORTED_SEED` are for tuning, and the benchmark reports only the others.
"""

import itertools
from functools import cache
from pathlib import Path

import numpy as np

FIRST_REPORTED_SEED = 1000
PLANTED = [(sources, noise) for sources in (8, 12, 20) for noise in (0.01, 0.03)]
TABLES = sorted((Path(__file__).parent / "tables").glob("*.csv"))


class Planted:
    """A quarter of the sources help and a quarter hurt, by 0.01 to 0.04 each.

    There is a pair for every four sources. In turn it is redundant (two helpful sources, of which
    the weaker adds nothing to the stronger) or interacts (any two, by 0.01 to 0.04 either way).
    One run in 20 collapses to a score below 0.1, and the search is not told.
    """

    def __init__(self, sources: int, noise: float, seed: int, *, null: bool = False) -> None:
        self.sources, self.noise = sources, noise
        self.rng = rng = np.random.default_rng([sources, round(noise * 1000), seed])
        quarter = sources // 4
        helpful, harmful = rng.permutation(sources)[: 2 * quarter].reshape(2, quarter)
        self.gains = np.zeros(sources)
        self.gains[helpful] = rng.uniform(0.01, 0.04, quarter)
        self.gains[harmful] = -rng.uniform(0.01, 0.04, quarter)
        self.pairs = np.zeros((sources, sources))
        for pair in range(quarter):
            if pair % 2:
                i, j = rng.choice(sources, 2, replace=False)
                self.pairs[i, j] = rng.choice([-1, 1]) * rng.uniform(0.01, 0.04)
            else:
                i, j = helpful[pair], helpful[(pair + 1) % quarter]
                self.pairs[i, j] = -min(self.gains[i], self.gains[j])
        if null:
            self.gains[:], self.pairs[:] = 0, 0

    def truth(self, subset: np.ndarray) -> float:
        on = np.asarray(subset, dtype=float)
        return float(0.55 + on @ self.gains + on @ self.pairs @ on)

    def observe(self, subset: np.ndarray) -> float:
        noise, collapse, floor = self.rng.normal(), self.rng.random(), self.rng.uniform(0, 0.1)
        return floor if collapse < 0.05 else self.truth(subset) + self.noise * noise

    def judge(self, subset: np.ndarray) -> float:
        """The regret: how far the subset's true score is below the best one's."""
        return self.best_score() - self.truth(subset)

    def effects(self) -> np.ndarray:
        """What adding each source does, averaged over all subsets of the others."""
        return self.gains + (self.pairs + self.pairs.T).sum(axis=1) / 2

    def best_score(self) -> float:
        paired = np.flatnonzero(np.abs(self.pairs + self.pairs.T).sum(axis=1))
        subsets = np.tile(1.0 * (self.gains > 0), (2 ** len(paired), 1))
        subsets[:, paired] = [*itertools.product([0, 1], repeat=len(paired))]
        scores = subsets @ self.gains + ((subsets @ self.pairs) * subsets).sum(axis=1)
        return self.truth(subsets[scores.argmax()])


class Recorded:
    """A recorded table. The seed picks the table and the column that the search sees."""

    sources = 8

    def __init__(self, seed: int) -> None:
        self.table, self.column = _table(TABLES[seed % len(TABLES)]), seed // len(TABLES) % 4

    def cell(self, subset: np.ndarray, *, new_seed: bool = False, new_pairs: bool = False) -> float:
        row = self.table[tuple(map(int, subset))]
        return float(row[self.column ^ (2 * new_seed + new_pairs)])

    def observe(self, subset: np.ndarray) -> float:
        return self.cell(subset)

    def judge(self, subset: np.ndarray) -> float:
        """The score with the other seed, on the other half of the pairs."""
        return self.cell(subset, new_seed=True, new_pairs=True)


@cache
def _table(path: Path) -> dict[tuple[int, ...], np.ndarray]:
    rows = np.loadtxt(path, delimiter=",", skiprows=1)
    return {tuple(map(int, row[:8])): row[8:] for row in rows}
