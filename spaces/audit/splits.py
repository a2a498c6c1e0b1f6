"""Seeded samples, and splits that are stratified by label and keep groups whole."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from taskpick.spaces.examples import Examples

_SCORE_STRATA = 10


def sample_positions(rows: int, most: int | None, seed: int) -> Sequence[int]:
    """In file order. A larger sample with the same seed contains a smaller one."""
    if most is None or rows <= most:
        return range(rows)
    return sorted(np.random.default_rng(seed).permutation(rows)[:most].tolist())


def deal(
    examples: Examples, groups: Sequence[int], sizes: Sequence[int], seed: int
) -> list[list[int]]:
    """The positions in each part. The sizes are exact unless the groups are too large for that."""
    _, first, group_of, rows = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    strata = _strata(examples)
    if examples.form.label == "score":
        stratum = np.round(np.bincount(group_of, strata) / rows).astype(np.intp)
    else:
        stratum = strata[first]
    # Large groups go first, so that small ones can even out the parts. Within a size the labels
    # are in order, so dealing in proportion gives each part its share of each.
    chance = np.random.default_rng(seed).random(len(rows))
    order = np.lexsort((chance, stratum, -rows))
    total, dealt = sum(sizes), 0
    filled = [0] * len(sizes)
    parts = range(len(sizes))
    chosen = []
    for count in rows[order].tolist():
        dealt += count
        with_room = [part for part in parts if filled[part] + count <= sizes[part]] or parts
        part = max(with_room, key=lambda p: sizes[p] * dealt - filled[p] * total)
        filled[part] += count
        chosen.append(part)
    part_of = np.empty(len(rows), np.intp)
    part_of[order] = chosen
    return [np.flatnonzero(part_of[group_of] == part).tolist() for part in parts]


def _strata(examples: Examples) -> NDArray[np.intp]:
    if examples.form.label == "score":
        edges = np.quantile(examples.gold, np.linspace(0, 1, _SCORE_STRATA + 1)[1:-1])
        return np.searchsorted(edges, examples.gold) + np.searchsorted(
            edges, examples.gold, "right"
        )
    labels = examples.gold
    if examples.form.label == "tags":
        counts = Counter(tag for tags in labels for tag in tags)
        labels = [min(tags, key=lambda tag: (counts[tag], tag)) for tags in labels]
    number = {name: position for position, name in enumerate(examples.classes)}
    return np.array([number[label] for label in labels], np.intp)
