"""The rules that stored runs began with. Those resume with them, so the results never change.

Rules 2 find no unit unless the spec names one, ignore signs, and take only copies of a whole row
for leaks. Rules 1, of format 1, also shuffle rows by position and see only exact copies.
"""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from taskpick.spaces.audit import units
from taskpick.spaces.audit.groups import Link, link_groups, number_alike
from taskpick.spaces.audit.id_columns import IdColumns
from taskpick.spaces.audit.keys import key_numbers
from taskpick.spaces.audit.leaks import Leak, Rows, TargetIndex
from taskpick.spaces.audit.splits import Groups, Rules, label_strata, lowest_lots
from taskpick.spaces.audit.target import Links, Splitter, without_torn
from taskpick.spaces.examples import Examples
from taskpick.spaces.seeds import derive_seed
from taskpick.spaces.sources import SAMPLE_SEED, SourceHandle
from taskpick.spaces.spec.data import HeldOut, group_columns

_SCORE_STRATA = 10


class _SecondSplitter(Splitter):
    rules: ClassVar[Rules] = 2

    def _link(
        self, examples: Examples, rows: Rows, columns: IdColumns, largest: int, warnings: list[str]
    ) -> Links:
        keys = rows.keys if self.rules == 1 else units.original_keys(rows)
        sides, numbers = self._sides(rows), key_numbers(rows.keys)
        links: Sequence[Link]
        if group_columns(self.target.group):
            cells = [cell.casefold() for cell in examples.columns[str(self.target.group)]]
            links = [(key, cell or key) for key, cell in zip(keys, cells, strict=True)]
            named = zip(cells, rows.keys, strict=True)
            numbers = key_numbers((cell.encode(),) if cell else key for cell, key in named)
        elif self.target.group_by_sentence:
            links = units.sentence_links(rows.keys, keys)
        else:
            return Links(without_torn(number_alike(keys), sides), sides, numbers)
        if self.rules == 1:
            generator = np.random.default_rng(derive_seed(self.seed, "groups", "target"))
            order = generator.permutation(len(links))
        else:
            order = np.lexsort((numbers, key_numbers(rows.keys)))
        groups = link_groups(links, largest, order.tolist(), sides)
        return Links(without_torn(groups, sides), sides, numbers)

    def _too_large_to_test(self, groups: Groups, size: int) -> NDArray[np.bool_]:
        return np.zeros(len(groups.sizes), np.bool_)

    def _fold_size(self, sizes: NDArray[np.intp], folds: int) -> int:
        return -(-int(sizes.sum()) // folds)


class _FirstSplitter(_SecondSplitter):
    rules: ClassVar[Rules] = 1

    def _sample(
        self, rows: Rows, among: Sequence[int], most: int | None, *purpose: str
    ) -> Sequence[int]:
        seed = derive_seed(self.seed, *purpose)
        return [among[i] for i in sample_positions(len(among), most, seed)]

    def _place(
        self,
        examples: Examples,
        linked: list[int],
        links: Links,
        sizes: dict[str, int],
        test: HeldOut | None,
        folds: int,
    ) -> tuple[dict[str, list[int]], list[list[int]]]:
        dealt = deal(examples, linked, [*sizes.values()], derive_seed(self.seed, "split", "target"))
        parts = dict(zip(sizes, dealt, strict=True))
        train = parts["train"]
        if folds == 1 or not train:
            return parts, []
        return parts, deal(
            examples.take(train),
            [linked[position] for position in train],
            [len(range(fold, len(train), folds)) for fold in range(folds)],
            derive_seed(self.seed, "folds", "target"),
        )


SPLITTERS: Mapping[Rules, type[Splitter]] = {1: _FirstSplitter, 2: _SecondSplitter}


def source_rows(
    handle: SourceHandle, examples: Examples, index: TargetIndex, rules: Rules, seed: int
) -> tuple[dict[int, Leak], NDArray[np.intp]]:
    """Return the rows of a source that these rules take for leaks, and the positions to use."""
    source, rows = handle.source, Rows.of(examples.kind, examples.texts, signs=False)
    leaks = index.without_signs.copies(rows, near=rules == 2)
    kept = np.delete(np.arange(len(examples)), [] if source.keep_leaks else list(leaks))
    if rules == 1:
        seed = derive_seed(seed, "source", handle.name)
        return leaks, kept[list(sample_positions(len(kept), source.max_rows, seed))]
    numbers = key_numbers(rows.keys)[kept]
    return leaks, kept[list(lowest_lots(numbers, source.max_rows, SAMPLE_SEED))]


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
    if examples.form.is_score:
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
