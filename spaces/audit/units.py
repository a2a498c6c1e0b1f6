"""Gathers rows into units: those that are not independent, and so stay on one side of a split."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

from rapidfuzz.distance import Indel

from taskpick.spaces.audit.groups import Link, join, join_within, number_alike, originals
from taskpick.spaces.audit.id_columns import IdColumns, Ids
from taskpick.spaces.audit.keys import RowKey
from taskpick.spaces.audit.leaks import MOST_ROWS_COMPARED, Rows, RowSet
from taskpick.spaces.examples import Examples
from taskpick.spaces.spec.data import Column


def original_keys(rows: Rows) -> Sequence[RowKey]:
    """Return the rows' keys, with one key for all the near copies of a row."""
    if len(rows.keys) > MOST_ROWS_COMPARED:
        return rows.keys
    original = originals(RowSet([rows]).near_pairs(), largest=max(4, len(rows.keys) // 10))
    return [original.get(key, key) for key in rows.keys]


def sentence_links(keys: Sequence[RowKey], original_keys: Sequence[RowKey]) -> list[Link]:
    """Link each row's sentences. A near copy's sentences count as those of its original."""
    copied = [
        ((own,), (min(original, key=lambda each: Indel.distance(each, own)),))
        for key, original in zip(keys, original_keys, strict=True)
        if key != original
        for own in key
    ]
    same = originals(copied, largest=2 * len(copied))
    return [(same.get(key[:1], key[:1]), same.get(key[-1:], key[-1:])) for key in keys]


def owner_groups(owners: Sequence[Ids], keys: Sequence[Hashable]) -> list[int]:
    """Group the rows of each patient or document, and the rows of nobody by their key."""
    if not any(owners):
        return number_alike(keys)
    return join(
        range(len(keys)), _sharing(own or (k,) for own, k in zip(owners, keys, strict=True))
    )


def with_shared_texts(
    groups: Sequence[int],
    rows: Rows,
    keys: Sequence[RowKey],
    largest: int,
    *,
    by_sentence: bool,
    sides: Sequence[int] = (),
) -> list[int]:
    """Join the groups that share a row, then a sentence, as far as `largest` rows allow.

    `keys` are the `original_keys`. No row is dropped: what cannot be joined stays apart.
    """
    groups = join_within(groups, _sharing(zip(keys)), largest, sides)
    if not by_sentence:
        return groups
    ties = []
    if rows.keys and len(rows.keys[0]) > 1:
        links = sentence_links(rows.keys, keys)
        ties += _sharing([end for end in link if end != (b"",)] for link in links)
    if len(keys) <= MOST_ROWS_COMPARED:
        ties += rows.long_texts().nested_rows()
    return join_within(groups, ties, largest, sides)


def units_in(rows: Rows, owners: Sequence[Ids], *, by_sentence: bool = True) -> list[int]:
    """Group the rows of a set that is not divided here, such as the user's own test file."""
    keys = original_keys(rows)
    groups, largest = owner_groups(owners, keys), max(4, len(keys) // 10)
    return with_shared_texts(groups, rows, keys, largest, by_sentence=by_sentence)


def with_units(examples: Examples, columns: IdColumns, keep: Sequence[Column] = ()) -> Examples:
    """Find the units of rows that were read `with_ids`, and `keep` only some columns."""
    groups = units_in(Rows.of(examples.kind, examples.texts), columns.links(examples))
    return as_units(examples, groups, "unit", keep)


def as_units(
    examples: Examples, groups: Sequence[int], name: str, keep: Sequence[Column]
) -> Examples:
    """Number the groups afresh and drop the ids, which must not travel with the rows."""
    numbers, kept = number_alike(groups), {*map(str, keep)}
    return replace(
        examples,
        units=[f"{name} {n}" for n in numbers] if len(set(numbers)) < len(numbers) else None,
        columns={key: cells for key, cells in examples.columns.items() if key in kept},
    )


def _sharing(things: Iterable[Iterable[Hashable]]) -> list[list[int]]:
    """Given each row's things, list the rows that have each thing that several have."""
    holders = defaultdict(list)
    for row, own in enumerate(things):
        for thing in own:
            holders[thing].append(row)
    return [rows for rows in holders.values() if len(rows) > 1]
