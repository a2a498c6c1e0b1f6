"""This module works out which rows must stay on the same side of every split."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

from taskpick.spaces.audit.keys import RowKey

Link = tuple[Hashable, Hashable]
"""Two things that a row ties together: its sentences, or its pair and its patient."""


class _Forest:
    """Joins numbered nodes into sets."""

    def __init__(self, nodes: int) -> None:
        self.parent = list(range(nodes))

    def root(self, node: int) -> int:
        parent = self.parent
        while parent[node] != node:
            parent[node] = parent[parent[node]]
            node = parent[node]
        return node


def number_alike(keys: Iterable[Hashable]) -> list[int]:
    """Give equal keys the same number."""
    numbers: dict[Hashable, int] = {}
    return [numbers.setdefault(key, len(numbers)) for key in keys]


def originals(pairs: Sequence[tuple[RowKey, RowKey]], largest: int) -> dict[RowKey, RowKey]:
    """Map the near copies of one row to the same key.

    More than `largest` rows that chain together are a template's, and are left apart.
    """
    keys = sorted({key for pair in pairs for key in pair})
    number = {key: position for position, key in enumerate(keys)}
    forest = _Forest(len(keys))
    for pair in pairs:
        first, second = sorted(forest.root(number[key]) for key in pair)
        forest.parent[second] = first
    roots = [*map(forest.root, range(len(keys)))]
    sizes = Counter(roots)
    return {
        key: keys[root] for key, root in zip(keys, roots, strict=True) if sizes[root] <= largest
    }


def link_groups(
    links: Sequence[Link], largest: int, order: Iterable[int], sides: Sequence[int] | None = None
) -> list[int | None]:
    """Give each row a group, or `None` if it would join two into more than `largest` rows.

    `order` breaks ties between rows. `sides` is 1 or -1 for a row whose side of the test split
    is settled, and 0 for others. Settled rows always get a group, and no other may join two sides.
    """
    sides = sides or [0] * len(links)
    ends = number_alike(end for link in links for end in link)
    degree = Counter(ends)
    forest = _Forest(len(degree))
    size, side = [0] * len(degree), [0] * len(degree)

    # Rows with a rare end go first, so those left to bridge are between common ones.
    def turn(row: int) -> tuple[bool, int]:
        return not sides[row], min(degree[ends[2 * row]], degree[ends[2 * row + 1]])

    bridging = set()
    for row in sorted(order, key=turn):
        a, b = forest.root(ends[2 * row]), forest.root(ends[2 * row + 1])
        if a != b:
            too_large = size[a] and size[b] and size[a] + size[b] >= largest
            if not sides[row] and (too_large or side[a] * side[b] < 0):
                bridging.add(row)
                continue
            forest.parent[b] = a
            size[a] += size[b]
        size[a] += 1
        side[a] = side[a] or side[b] or sides[row]
    return [None if row in bridging else forest.root(ends[2 * row]) for row in range(len(links))]
