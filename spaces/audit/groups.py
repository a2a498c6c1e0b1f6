"""Which rows must stay on the same side of every split."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

Link = tuple[Hashable, Hashable]
"""Two things that a row ties together: its sentences, or its pair and its patient."""


def number_alike(keys: Iterable[Hashable]) -> list[int]:
    """The same number for equal keys."""
    numbers: dict[Hashable, int] = {}
    return [numbers.setdefault(key, len(numbers)) for key in keys]


def link_groups(links: Sequence[Link], largest: int, seed: int) -> list[int | None]:
    """A group for each row, or `None` for a row that would join two into more than `largest`."""
    ends = number_alike(end for link in links for end in link)
    degree = Counter(ends)
    parent = list(range(len(degree)))
    size = [0] * len(degree)

    def root(node: int) -> int:
        while parent[node] != node:
            parent[node] = parent[parent[node]]
            node = parent[node]
        return node

    # Rows with a rare end go first, so those left to bridge are between common ones.
    shuffled = np.random.default_rng(seed).permutation(len(links)).tolist()
    bridging = set()
    for row in sorted(shuffled, key=lambda i: min(degree[ends[2 * i]], degree[ends[2 * i + 1]])):
        a, b = root(ends[2 * row]), root(ends[2 * row + 1])
        if a != b:
            if size[a] and size[b] and size[a] + size[b] >= largest:
                bridging.add(row)
                continue
            parent[b] = a
            size[a] += size[b]
        size[a] += 1
    return [None if row in bridging else root(ends[2 * row]) for row in range(len(links))]
