"""Dividing the target's rows into training rows, carved-out sets and folds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from taskpick.spaces.audit.groups import Link, link_groups, number_alike
from taskpick.spaces.audit.leaks import RowKey, row_key
from taskpick.spaces.audit.splits import deal, sample_positions
from taskpick.spaces.errors import InputError
from taskpick.spaces.examples import Examples
from taskpick.spaces.search_data import Fold
from taskpick.spaces.seeds import derive_seed
from taskpick.spaces.spec.data import HeldOut, Target

_FEWEST_ROWS = 2
"""A correlation needs two."""


@dataclass(frozen=True)
class Division:
    splits: dict[str, Examples]
    """`train`, and each set that was carved out."""
    keys: dict[str, list[RowKey]]
    folds: tuple[Fold, ...]
    """Empty where there is a validation set."""
    bridging: int
    warnings: list[str]


def divide(examples: Examples, target: Target, carve: Mapping[str, HeldOut], seed: int) -> Division:
    sample = sample_positions(len(examples), target.max_rows, derive_seed(seed, "sample", "target"))
    examples = examples.take(sample) if len(sample) < len(examples) else examples
    folds = 1 if target.validation else target.folds
    keys = [row_key(examples.kind, texts) for texts in examples.texts]
    sizes = _sizes(len(examples), carve, folds)
    linked = _groups(examples, keys, target, sizes["train"] // (folds + 1), seed)
    groups = [group for group in linked if group is not None]
    bridging = len(linked) - len(groups)
    warnings = []
    if bridging:
        kept = [position for position, group in enumerate(linked) if group is not None]
        examples, keys = examples.take(kept), [keys[position] for position in kept]
        sizes = _sizes(len(examples), carve, folds)
        warnings.append(
            f"{bridging:,} of the target's {len(linked):,} rows were dropped, because they chain "
            "groups into one that is too large to split."
        )
    dealt = deal(examples, groups, list(sizes.values()), derive_seed(seed, "split", "target"))
    parts = dict(zip(sizes, dealt, strict=True))
    for name, part in parts.items():
        _check_filled(f"{name} split", part)
        if abs(len(part) - sizes[name]) > max(2, sizes[name] / 10):
            warnings.append(
                f"The {name} split has {len(part):,} rows and not {sizes[name]:,}, "
                "because rows of one group stay together."
            )
    splits = {name: examples.take(part) for name, part in parts.items()}
    train_groups = [groups[position] for position in parts["train"]]
    return Division(
        splits,
        {name: [keys[position] for position in part] for name, part in parts.items()},
        _folds(splits["train"], train_groups, folds, seed) if folds > 1 else (),
        bridging,
        warnings,
    )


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


def _groups(
    examples: Examples, keys: Sequence[RowKey], target: Target, largest: int, seed: int
) -> Sequence[int | None]:
    links: list[Link]
    if target.group is not None:
        cells = examples.columns[str(target.group)]
        # A row with an empty cell belongs to nobody, not to one group of all such rows.
        links = [(key, cell.casefold() or key) for key, cell in zip(keys, cells, strict=True)]
    elif target.group_by_sentence:
        links = [(key[0], key[-1]) for key in keys]
    else:
        return number_alike(keys)
    return link_groups(links, largest, derive_seed(seed, "groups", "target"))


def _folds(train: Examples, groups: Sequence[int], count: int, seed: int) -> tuple[Fold, ...]:
    sizes = [len(range(fold, len(train), count)) for fold in range(count)]
    parts = deal(train, groups, sizes, derive_seed(seed, "folds", "target"))
    folds = []
    for part in parts:
        _check_filled(f"smallest of the {count} folds", part)
        others = sorted(row for other in parts if other is not part for row in other)
        folds.append(Fold(tuple(others), tuple(part)))
    return tuple(folds)


def _check_filled(name: str, part: Sequence[int]) -> None:
    if len(part) < _FEWEST_ROWS:
        raise InputError(
            f"too few groups: the {name} would have {len(part)} rows, because repeated pairs and "
            "rows of one group stay together. Add rows, lower `folds`, or group by less."
        )
