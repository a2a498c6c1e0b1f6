"""Rules 1 draw samples and splits by shuffling positions.

Runs of format 1 were made with them and resume with them, so their results must never change.
"""

from collections.abc import Sequence

import numpy as np

from taskpick.spaces.audit.splits import label_strata
from taskpick.spaces.examples import Examples

_SCORE_STRATA = 10


def sample_positions(rows: int, most: int | None, seed: int) -> Sequence[int]:
    """Draw at most `most` positions, in file order. A larger sample contains a smaller one."""
    if most is None or rows <= most:
        return range(rows)
    return sorted(np.random.default_rng(seed).permutation(rows)[:most].tolist())


def deal(
    examples: Examples, groups: Sequence[int], sizes: Sequence[int], seed: int
) -> list[list[int]]:
    """Return each part's positions, stratified by label. Sizes are exact if the groups allow."""
    _, first, group_of, rows = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    strata = label_strata(examples, _SCORE_STRATA)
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
