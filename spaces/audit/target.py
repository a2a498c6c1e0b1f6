"""This module divides the target's rows into training rows, carved-out sets and folds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from taskpick.spaces.audit import units
from taskpick.spaces.audit.groups import link_groups
from taskpick.spaces.audit.id_columns import IdColumns
from taskpick.spaces.audit.keys import key_hash, key_numbers, row_hash
from taskpick.spaces.audit.leaks import MOST_ROWS_COMPARED, Rows
from taskpick.spaces.audit.splits import (
    LEARNED_SPLITS,
    TODAY,
    Groups,
    Rules,
    Splits,
    has_signs,
    lowest_lots,
)
from taskpick.spaces.errors import InputError
from taskpick.spaces.examples import Examples
from taskpick.spaces.search_data import Fold
from taskpick.spaces.seeds import derive_seed
from taskpick.spaces.spec.data import HeldOut, Target

_FEWEST_ROWS = 2
"""A correlation needs two."""
_SMALL_GROUP = 10
_TEST_SLACK = 2.0
"""How many standard deviations the test set's size, and each label's count in it, may be from
their shares. Holding them closer would move old test rows when new rows are added."""
_TESTED, _LEARNT = 1, -1

_Marks = NDArray[np.bool_]
"""One flag for each group."""


@dataclass(frozen=True)
class Split:
    examples: Examples
    """With their units, and with no column of ids."""
    rows: Rows
    hashes: list[str]
    """What `Splits` records of the rows."""


@dataclass(frozen=True)
class Division:
    splits: dict[str, Split]
    """`train`, and each set that was carved out."""
    folds: tuple[Fold, ...]
    """Empty where there is a validation set."""
    columns: IdColumns
    bridging: int
    warnings: list[str]


@dataclass(frozen=True)
class Links:
    """Says of each row what it is placed with, and by what."""

    groups: Sequence[int | None]
    """`None` for a row that must be dropped to keep groups apart."""
    sides: Sequence[int]
    numbers: NDArray[np.uint64]
    """The hash of its patient, who keeps a lot when rows are added, or else of its text."""


@dataclass(frozen=True)
class Splitter:
    """Places the target's rows by today's rules and one seed."""

    rules: ClassVar[Rules] = TODAY
    target: Target
    seed: int
    earlier: Splits | None = None
    """An earlier run's splits. Its rows stay on their side of the test split."""

    def divide(self, examples: Examples, carve: Mapping[str, HeldOut]) -> Division:
        """Carve the given sets out of the target's own file, and cut the rest into folds."""
        columns = IdColumns.of(examples, self.target.group)
        rows = Rows.of(examples.kind, examples.texts, signs=has_signs(self.rules))
        warnings: list[str] = []
        allowed = (
            range(len(examples)) if "test" in carve else self._allowed("train", rows, warnings)
        )
        kept = self._sample(rows, allowed, self.target.max_rows, "sample", "target")
        if len(kept) < len(examples):
            examples, rows = examples.take(kept), rows.take(kept)

        folds = 1 if self.target.validation else self.target.folds
        sizes = _sizes(len(examples), carve, folds)
        links = self._link(examples, rows, columns, sizes["train"] // (folds + 1), warnings)
        kept = [position for position, group in enumerate(links.groups) if group is not None]
        groups = [group for group in links.groups if group is not None]
        if bridging := len(examples) - len(kept):
            warnings.append(
                f"{bridging:,} of the target's {len(examples):,} rows were dropped, because they "
                "chain groups into one that is too large to split"
                + (", or that crosses the earlier run's test split." if self.earlier else ".")
            )
            examples, rows = examples.take(kept), rows.take(kept)
            sizes = _sizes(len(examples), carve, folds)
            links = Links(groups, [links.sides[i] for i in kept], links.numbers[kept])

        parts, scored = self._place(examples, groups, links, sizes, carve.get("test"), folds)
        if min(map(len, [*parts.values(), *scored])) < _FEWEST_ROWS:
            raise _too_few_units(columns, len(set(groups)), carve, folds)
        warnings += (
            f"The {name} split has {len(part):,} rows and not {sizes[name]:,}, because rows of one "
            "unit stay together"
            + (", and the earlier run's on their side." if self.earlier else ".")
            for name, part in parts.items()
            if abs(len(part) - sizes[name]) > max(2, sizes[name] / 10)
        )
        splits = {
            name: self._split(
                name, examples.take(part), rows.take(part), columns, [groups[i] for i in part]
            )
            for name, part in parts.items()
        }
        return Division(splits, _folds(scored), columns, bridging, warnings)

    def given(
        self, name: str, examples: Examples, most: int | None, like: IdColumns, warnings: list[str]
    ) -> Split:
        """Return the rows to use of a held-out set that has a file of its own."""
        rows = Rows.of(examples.kind, examples.texts, signs=has_signs(self.rules))
        kept = self._sample(rows, self._allowed(name, rows, warnings), most, "held", name)
        if examples and not kept:
            raise InputError(
                "the earlier run had every one of these rows on the other side of its test split. "
                "Give other rows, or start a run of its own."
            )
        columns = IdColumns.of(examples, self.target.group, like)
        if len(kept) < len(examples):
            examples, rows = examples.take(kept), rows.take(kept)
        return self._split(name, examples, rows, columns, None)

    def _split(
        self,
        name: str,
        examples: Examples,
        rows: Rows,
        columns: IdColumns,
        groups: list[int] | None,
    ) -> Split:
        hashes = [*map(key_hash, rows.keys)]
        if not rows.signs:
            rows, groups = Rows.of(rows.kind, rows.texts), None
        rows = replace(rows, ids=columns.ids(examples))
        if groups is None:
            groups = units.units_in(rows, columns.links(examples), by_sentence=self._by_sentence)
        return Split(units.as_units(examples, groups, name, self.target.slices), rows, hashes)

    @property
    def _by_sentence(self) -> bool:
        return self.target.group_by_sentence is not False

    def _sides(self, rows: Rows) -> list[int]:
        """Say of each row whether the earlier run tested on it, learnt from it, or neither (0)."""
        if self.earlier is None:
            return [0] * len(rows.keys)
        old = self.earlier.rows
        side = {row: _LEARNT for name in LEARNED_SPLITS for row in old.get(name, ())}
        side |= dict.fromkeys(old["test"], _TESTED)
        return [side.get(row, 0) for row in _as_in(self.earlier, rows)]

    def lost_test_rows(self, test: Rows) -> int:
        """Count the earlier run's test rows that are not among these."""
        return (
            len({*self.earlier.rows["test"]} - {*_as_in(self.earlier, test)}) if self.earlier else 0
        )

    def _allowed(self, name: str, rows: Rows, warnings: list[str]) -> list[int]:
        """Leave out of a given file the rows that the earlier run had on the other side."""
        barred = {"train": _TESTED, "validation": _TESTED, "test": _LEARNT}.get(name)
        allowed = [position for position, side in enumerate(self._sides(rows)) if side != barred]
        if count := len(rows.keys) - len(allowed):
            use = "tested on" if barred == _TESTED else "learnt from"
            warnings.append(f"{name}: Rows left out because the earlier run {use} them: {count:,}.")
        return allowed

    def _sample(
        self, rows: Rows, among: Sequence[int], most: int | None, *purpose: str
    ) -> Sequence[int]:
        if most is None or len(among) <= most:
            return among
        seed = derive_seed(self.seed, *purpose)
        rows = rows.take(among)
        sides = self._sides(rows)
        # The earlier run's test rows come first, and then the rows that it learnt from.
        turns = [{_TESTED: 0, _LEARNT: 1}.get(side, 2) for side in sides]
        return [among[i] for i in lowest_lots(key_numbers(rows.keys), most, seed, turns)]

    def _link(
        self, examples: Examples, rows: Rows, columns: IdColumns, largest: int, warnings: list[str]
    ) -> Links:
        """Keep each patient's rows together, and then whatever else `largest` rows allow."""
        if len(rows.keys) > MOST_ROWS_COMPARED:
            warnings.append(
                f"The target has over {MOST_ROWS_COMPARED:,} rows, so it is not searched for near "
                "copies of its own rows."
            )
        keys, sides, owners = units.original_keys(rows), self._sides(rows), columns.links(examples)
        named = zip(owners, rows.keys, strict=True)
        numbers = key_numbers((own[0].encode(),) if own else key for own, key in named)
        if self.target.group_by_sentence and columns.unit is None:
            order = np.argsort(numbers, kind="stable").tolist()
            linked = link_groups(units.sentence_links(rows.keys, keys), largest, order, sides)
            return Links(without_torn(linked, sides), sides, numbers)
        groups = units.owner_groups(owners, keys)
        torn = _torn(groups, sides)
        if freed := {row for row, own in enumerate(owners) if own and groups[row] in torn}:
            warnings.append(
                f"The earlier run had rows of one {columns.unit!r} on both sides of its test "
                f"split, which flattered its score. So {len(freed):,} rows are placed afresh."
            )
            sides = [0 if row in freed else side for row, side in enumerate(sides)]
        # A set that was asked for by its number of rows needs groups small enough to fill it.
        parts = (self.target.validation, self.target.test, *self.target.held_out.values())
        limits = (max(part.rows // 4, _SMALL_GROUP) for part in parts if part and part.rows)
        rows, largest = replace(rows, ids=owners), min([largest, *limits])
        groups = units.with_shared_texts(
            groups, rows, keys, largest, by_sentence=self._by_sentence, sides=sides
        )
        return Links(without_torn(groups, sides), sides, numbers)

    def _place(
        self,
        examples: Examples,
        linked: list[int],
        links: Links,
        sizes: dict[str, int],
        test: HeldOut | None,
        folds: int,
    ) -> tuple[dict[str, list[int]], list[list[int]]]:
        """Return the positions in each split, and each fold's positions among the training rows.

        `sizes` is brought up to date if the lots decide the test's size.
        """
        groups, sides = Groups.of(examples, linked, links.numbers), np.array(links.sides)
        if test and self.earlier:
            # Where the earlier run had split a group, its two sides are placed apart.
            torn = np.isin(groups.of_row, groups.of_row[sides == _LEARNT]) & (sides == _TESTED)
            groups = Groups.of(examples, (2 * groups.of_row + torn).tolist(), links.numbers)
        tested, learnt = (np.bincount(groups.of_row, sides == s) > 0 for s in (_TESTED, _LEARNT))
        if test:
            large = self._too_large_to_test(groups, sizes["test"]) & ~tested & ~learnt
            learnt |= large
            if test.share:
                # The other groups make up for those that cannot be drawn.
                share = test.share / (1 - groups.sizes[large].sum() / len(linked))
                leeway = _TEST_SLACK * groups.deviation(~large, share)
                sizes |= self._steady_sizes(groups, tested, learnt, sizes, share, leeway, folds)
        return self._draw(groups, tested, learnt, sizes, folds)

    def _too_large_to_test(self, groups: Groups, size: int) -> _Marks:
        """Mark the groups that would fill much of the test set, if enough others are left."""
        most, needed = max(size / 4, _SMALL_GROUP), min(2 * size, groups.sizes.sum())
        while groups.sizes[groups.sizes <= most].sum() < needed:
            most *= 1.25
        return groups.sizes > most

    def _fold_size(self, sizes: NDArray[np.intp], folds: int) -> int:
        """Share the rows out evenly, apart from groups that fill a fold by themselves."""
        rows = int(sizes.sum())
        for largest in np.sort(sizes)[::-1][: folds - 1].tolist():
            if largest * folds > rows > largest:
                rows, folds = rows - largest, folds - 1
        return -(-rows // folds)

    def _steady_sizes(
        self,
        groups: Groups,
        tested: _Marks,
        learnt: _Marks,
        sizes: Mapping[str, int],
        share: float,
        leeway: float,
        folds: int,
    ) -> dict[str, int]:
        """Let the lots set the test's size, so that a row's side does not depend on other rows.

        Unlucky lots are overruled: the size stays within `leeway` rows and half of the share's.
        """
        seed, asked = derive_seed(self.seed, "split", "test"), sizes["test"]
        drawn = int(groups.sizes[tested].sum()) + groups.rows_below(~tested & ~learnt, share, seed)
        slack = int(min(leeway, asked / 2))
        spare = (sizes["train"] - _FEWEST_ROWS * folds) // 2
        size = min(max(drawn, asked - slack, _FEWEST_ROWS), asked + min(slack, spare))
        return {**sizes, "train": sizes["train"] + asked - size, "test": size}

    def _draw(
        self, groups: Groups, tested: _Marks, learnt: _Marks, sizes: Mapping[str, int], folds: int
    ) -> tuple[dict[str, list[int]], list[list[int]]]:
        free = ~tested
        chosen = {}
        # The test set is drawn first, so that it is the same whatever else is carved out.
        for name in sorted(set(sizes) - {"train"}, key=lambda name: (name != "test", name)):
            seed = derive_seed(self.seed, "split", name)
            if name == "test":
                room = sizes[name] - int(groups.sizes[tested].sum())
                chosen[name] = tested | groups.draw(free & ~learnt, max(0, room), seed, _TEST_SLACK)
            else:
                chosen[name] = groups.draw(free, sizes[name], seed, slack=1)
            free = free & ~chosen[name]
        parts = {name: groups.rows(chosen.get(name, free)) for name in sizes}
        scored = []
        for fold in range(folds if folds > 1 else 0):
            size = self._fold_size(groups.sizes[free], folds - fold)
            drawn = groups.draw(free, size, derive_seed(self.seed, "fold", fold), slack=0)
            scored.append(np.searchsorted(parts["train"], groups.rows(drawn)).tolist())
            free = free & ~drawn
        return parts, scored


def _as_in(splits: Splits, rows: Rows) -> list[str]:
    return [row_hash(rows.kind, row, has_signs(splits.rules)) for row in rows.texts]


def without_torn(groups: Sequence[int | None], sides: Sequence[int]) -> Sequence[int | None]:
    """Drop the new rows of a group that the earlier run had on both sides of its test split."""
    torn = _torn(groups, sides)
    return [None if g in torn and not side else g for g, side in zip(groups, sides, strict=True)]


def _torn(groups: Sequence[int | None], sides: Sequence[int]) -> set[int | None]:
    placed = set(zip(groups, sides, strict=True)) if any(sides) else set()
    return {group for group, side in placed if side == _TESTED and (group, _LEARNT) in placed}


def _sizes(rows: int, carve: Mapping[str, HeldOut], folds: int) -> dict[str, int]:
    sizes = {
        name: max(_FEWEST_ROWS, part.rows or round((part.share or 0) * rows))
        for name, part in carve.items()
    }
    train, needed = rows - sum(sizes.values()), _FEWEST_ROWS * folds
    if train < needed:
        taken = "".join(f", less {size:,} for {name}" for name, size in sizes.items())
        purpose = f"{folds} folds need" if folds > 1 else "training needs"
        raise InputError(
            f"too few rows: there are {rows:,}{taken}, and {purpose} at least {needed}. "
            "Add rows, lower `folds`, or hold fewer out."
        )
    return {"train": train, **sizes}


def _folds(scored: Sequence[Sequence[int]]) -> tuple[Fold, ...]:
    folds = []
    for part in scored:
        others = sorted(row for other in scored if other is not part for row in other)
        folds.append(Fold(tuple(others), tuple(part)))
    return tuple(folds)


def _too_few_units(
    columns: IdColumns, count: int, carve: Mapping[str, HeldOut], folds: int
) -> InputError:
    wanted = [*(f"a {name} set" for name in carve), f"{folds} folds" if folds > 1 else "training"]
    start = f"too few units for {' and '.join(wanted)}: there are {count:,}"
    if columns.unit is None:
        return InputError(
            f"{start}, because repeated rows stay together. Add other rows, or lower `folds`."
        )
    return InputError(
        f"{start}, because rows with the same {columns.unit!r} stay together. On both sides of a "
        "split, they would flatter the score. Add rows with other ids, or lower `folds`. If those "
        "rows are in truth independent, set `target.group: none`."
    )
