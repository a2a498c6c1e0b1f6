"""This module divides the target's rows into training rows, carved-out sets and folds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Indel

from taskpick.spaces.audit.groups import Link, link_groups, number_alike, originals
from taskpick.spaces.audit.keys import RowKey, key_hash, key_numbers
from taskpick.spaces.audit.leaks import MOST_ROWS_COMPARED, Rows, RowSet
from taskpick.spaces.audit.shuffled import deal, sample_positions
from taskpick.spaces.audit.splits import Groups, Rules, Splits, lowest_lots
from taskpick.spaces.errors import InputError
from taskpick.spaces.examples import Examples
from taskpick.spaces.search_data import Fold
from taskpick.spaces.seeds import derive_seed
from taskpick.spaces.spec.data import HeldOut, Target

_FEWEST_ROWS = 2
"""A correlation needs two."""
_TEST_SLACK = 2.0
"""How many standard deviations the test set's size, and each label's count in it, may be from
their shares. Holding them closer would move old test rows when new rows are added."""
_TESTED, _LEARNT = 1, -1

_Marks = NDArray[np.bool_]
"""One flag for each group."""


@dataclass(frozen=True)
class Division:
    splits: dict[str, Examples]
    """`train`, and each set that was carved out."""
    rows: dict[str, Rows]
    folds: tuple[Fold, ...]
    """Empty where there is a validation set."""
    bridging: int
    warnings: list[str]


@dataclass(frozen=True)
class Splitter:
    """Places the target's rows, by one set of rules and one seed."""

    target: Target
    seed: int
    rules: Rules
    earlier: Splits | None = None
    """An earlier run's splits. Its rows stay on their side of the test split."""

    def divide(self, examples: Examples, carve: Mapping[str, HeldOut]) -> Division:
        """Carve the given sets out of the target's own file, and cut the rest into folds."""
        rows = Rows.of(examples.kind, examples.texts)
        warnings: list[str] = []
        allowed = (
            range(len(examples)) if "test" in carve else self._allowed("train", rows, warnings)
        )
        kept = self._sample(rows, allowed, self.target.max_rows, "sample", "target")
        if len(kept) < len(examples):
            examples, rows = examples.take(kept), rows.take(kept)

        folds = 1 if self.target.validation else self.target.folds
        sizes = _sizes(len(examples), carve, folds)
        linked = self._link(examples, rows, sizes["train"] // (folds + 1), warnings)
        groups = [group for group in linked if group is not None]
        if bridging := len(linked) - len(groups):
            kept = [position for position, group in enumerate(linked) if group is not None]
            examples, rows = examples.take(kept), rows.take(kept)
            sizes = _sizes(len(examples), carve, folds)
            warnings.append(
                f"{bridging:,} of the target's {len(linked):,} rows were dropped, because they "
                "chain groups into one that is too large to split"
                + (", or that crosses the earlier run's test split." if self.earlier else ".")
            )

        if self.rules == 1:
            parts, scored = self._shuffle(examples, groups, sizes, folds)
        else:
            lotted = self._groups(examples, rows, groups, "test" in carve)
            tested, learnt = self._settled(lotted, rows)
            if "test" in carve and (share := carve["test"].share):
                sizes = self._steady_sizes(lotted, tested, learnt, sizes, share, folds)
            parts, scored = self._draw(lotted, tested, learnt, sizes, folds)
        for name, part in parts.items():
            _check_filled(f"{name} split", part)
            if abs(len(part) - sizes[name]) > max(2, sizes[name] / 10):
                warnings.append(
                    f"The {name} split has {len(part):,} rows and not {sizes[name]:,}, "
                    "because rows of one group stay together"
                    + (", and the earlier run's rows on their side." if self.earlier else ".")
                )
        return Division(
            {name: examples.take(part) for name, part in parts.items()},
            {name: rows.take(part) for name, part in parts.items()},
            _folds(scored),
            bridging,
            warnings,
        )

    def given(
        self, name: str, examples: Examples, most: int | None, warnings: list[str]
    ) -> Examples:
        """Return the rows to use of a held-out set that has a file of its own."""
        rows = Rows.of(examples.kind, examples.texts)
        kept = self._sample(rows, self._allowed(name, rows, warnings), most, "held", name)
        if examples and not kept:
            raise InputError(
                "the earlier run had every one of these rows on the other side of its test split. "
                "Give other rows, or start a run of its own."
            )
        return examples if len(kept) == len(examples) else examples.take(kept)

    def _sides(self, rows: Rows) -> list[int]:
        """Say of each row whether the earlier run tested on it, learnt from it, or neither (0)."""
        if self.earlier is None:
            return [0] * len(rows.keys)
        old = self.earlier.rows
        side = dict.fromkeys([*old["train"], *old.get("validation", ())], _LEARNT)
        side |= dict.fromkeys(old["test"], _TESTED)
        return [side.get(key_hash(key), 0) for key in rows.keys]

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
        if self.rules == 1:
            return [among[i] for i in sample_positions(len(among), most, seed)]
        rows = rows.take(among)
        sides = self._sides(rows)
        # The earlier run's test rows come first, and then the rows that it learnt from.
        turns = [{_TESTED: 0, _LEARNT: 1}.get(side, 2) for side in sides]
        return [among[i] for i in lowest_lots(key_numbers(rows.keys), most, seed, turns)]

    def _link(
        self, examples: Examples, rows: Rows, largest: int, warnings: list[str]
    ) -> Sequence[int | None]:
        """Give each row a group, or `None` if it must be dropped to keep groups apart."""
        keys = self._original_keys(rows, warnings)
        sides = self._sides(rows)
        links: Sequence[Link]
        groups: Sequence[int | None]
        if self.target.group is not None:
            # A row with an empty cell belongs to nobody, not to one group of all such rows.
            links = [(k, cell or k) for k, cell in zip(keys, self._cells(examples), strict=True)]
        elif self.target.group_by_sentence:
            links = _sentence_links(rows.keys, keys)
        else:
            return _without_torn(number_alike(keys), sides)
        if self.rules == 1:
            generator = np.random.default_rng(derive_seed(self.seed, "groups", "target"))
            order = generator.permutation(len(links))
        else:
            order = np.lexsort((self._numbers(examples, rows), key_numbers(rows.keys)))
        groups = link_groups(links, largest, order.tolist(), sides)
        return _without_torn(groups, sides)

    def _original_keys(self, rows: Rows, warnings: list[str]) -> Sequence[RowKey]:
        """Return the rows' keys, with one key for all the near copies of a row."""
        if self.rules == 1:
            return rows.keys
        if len(rows.keys) > MOST_ROWS_COMPARED:
            warnings.append(
                f"The target has over {MOST_ROWS_COMPARED:,} rows, so only exact copies of its own "
                "rows are kept on one side of a split."
            )
            return rows.keys
        original = originals(RowSet([rows]).near_pairs(), largest=max(4, len(rows.keys) // 10))
        return [original.get(key, key) for key in rows.keys]

    def _cells(self, examples: Examples) -> list[str]:
        return [cell.casefold() for cell in examples.columns[str(self.target.group)]]

    def _numbers(self, examples: Examples, rows: Rows) -> NDArray[np.uint64]:
        """Hash each row's patient, who keeps a lot when rows are added, or else its text."""
        if self.target.group is None:
            return key_numbers(rows.keys)
        named = zip(self._cells(examples), rows.keys, strict=True)
        return key_numbers((cell.encode(),) if cell else key for cell, key in named)

    def _groups(self, examples: Examples, rows: Rows, linked: list[int], has_test: bool) -> Groups:
        numbers = self._numbers(examples, rows)
        groups = Groups.of(examples, linked, numbers)
        if not (has_test and self.earlier):
            return groups
        # Where the earlier run had split a group, its two sides are placed apart.
        sides = np.array(self._sides(rows))
        torn = np.isin(groups.of_row, groups.of_row[sides == _LEARNT]) & (sides == _TESTED)
        return Groups.of(examples, (2 * groups.of_row + torn).tolist(), numbers)

    def _settled(self, groups: Groups, rows: Rows) -> tuple[_Marks, _Marks]:
        """Mark the groups that the earlier run tested on, and those that it learnt from."""
        sides = np.array(self._sides(rows))
        tested, learnt = (np.bincount(groups.of_row, sides == s) > 0 for s in (_TESTED, _LEARNT))
        return tested, learnt

    def _steady_sizes(
        self,
        groups: Groups,
        tested: _Marks,
        learnt: _Marks,
        sizes: Mapping[str, int],
        share: float,
        folds: int,
    ) -> dict[str, int]:
        """Let the lots set the test's size, so that a row's side does not depend on other rows.

        Unlucky lots are overruled: the size stays within `_TEST_SLACK` and half of the share's.
        """
        seed, asked = derive_seed(self.seed, "split", "test"), sizes["test"]
        drawn = int(groups.sizes[tested].sum()) + groups.rows_below(~tested & ~learnt, share, seed)
        leeway = int(min(_TEST_SLACK * groups.deviation(share), asked / 2))
        spare = (sizes["train"] - _FEWEST_ROWS * folds) // 2
        size = min(max(drawn, asked - leeway, _FEWEST_ROWS), asked + min(leeway, spare))
        return {**sizes, "train": sizes["train"] + asked - size, "test": size}

    def _draw(
        self, groups: Groups, tested: _Marks, learnt: _Marks, sizes: Mapping[str, int], folds: int
    ) -> tuple[dict[str, list[int]], list[list[int]]]:
        """Return the positions in each split, and each fold's positions among the training rows."""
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
            size = -(-int(groups.sizes[free].sum()) // (folds - fold))
            drawn = groups.draw(free, size, derive_seed(self.seed, "fold", fold), slack=0)
            scored.append(np.searchsorted(parts["train"], groups.rows(drawn)).tolist())
            free = free & ~drawn
        return parts, scored

    def _shuffle(
        self, examples: Examples, linked: list[int], sizes: Mapping[str, int], folds: int
    ) -> tuple[dict[str, list[int]], list[list[int]]]:
        """Do as `_draw` does, by rules 1."""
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


def _sentence_links(keys: Sequence[RowKey], original_keys: Sequence[RowKey]) -> list[Link]:
    """Link each row's sentences. A near copy's sentences count as those of its original."""
    copied = [
        ((own,), (min(original, key=lambda each: Indel.distance(each, own)),))
        for key, original in zip(keys, original_keys, strict=True)
        if key != original
        for own in key
    ]
    same = originals(copied, largest=2 * len(copied))
    return [(same.get(key[:1], key[:1]), same.get(key[-1:], key[-1:])) for key in keys]


def _without_torn(groups: Sequence[int | None], sides: Sequence[int]) -> Sequence[int | None]:
    """Drop the new rows of a group that the earlier run had on both sides of its test split."""
    placed = set(zip(groups, sides, strict=True)) if any(sides) else set()
    return [
        None if not side and (group, _TESTED) in placed and (group, _LEARNT) in placed else group
        for group, side in zip(groups, sides, strict=True)
    ]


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
        _check_filled(f"smallest of the {len(scored)} folds", part)
        others = sorted(row for other in scored if other is not part for row in other)
        folds.append(Fold(tuple(others), tuple(part)))
    return tuple(folds)


def _check_filled(name: str, part: Sequence[int]) -> None:
    if len(part) < _FEWEST_ROWS:
        raise InputError(
            f"too few groups: the {name} would have {len(part)} rows, because repeated pairs and "
            "rows of one group stay together. Add rows, lower `folds`, or group by less."
        )
