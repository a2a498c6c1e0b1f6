"""This module clears a source of leaks, and finds sources that contain one another."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from taskpick.spaces.audit.findings import data_facts, remarks
from taskpick.spaces.audit.keys import key_numbers
from taskpick.spaces.audit.leaks import Overlap, Rows, TargetIndex
from taskpick.spaces.audit.report import SourceAudit
from taskpick.spaces.audit.shuffled import sample_positions
from taskpick.spaces.audit.splits import Rules, lowest_lots
from taskpick.spaces.examples import Examples
from taskpick.spaces.seeds import derive_seed
from taskpick.spaces.sources import SAMPLE_SEED, SourceHandle

_CONTAINED_SHARE = 0.5
_MOST_NAMED = 5


@dataclass(frozen=True)
class ClearedSource:
    examples: Examples
    """Without leaks, and cut to `max_rows`. It is empty if every row leaks."""
    audit: SourceAudit
    warnings: list[str]
    numbers: NDArray[np.uint64]
    """The distinct hashes of all the rows that were read."""


def clear_source(
    handle: SourceHandle, index: TargetIndex, rules: Rules, seed: int
) -> ClearedSource:
    """Read a source, remove the rows that copy the target's, and cut it to `max_rows`."""
    name, source, reading = handle.name, handle.source, handle.read()
    examples = reading.examples
    rows = Rows.of(examples.kind, examples.texts)
    numbers = key_numbers(rows.keys)
    overlap = index.overlap(rows, near_leaks=rules > 1)
    leaked = overlap.leaked.positions
    kept = np.delete(np.arange(len(examples)), [] if source.keep_leaks else leaked)
    if rules == 1:
        drawn = sample_positions(len(kept), source.max_rows, derive_seed(seed, "source", name))
    else:
        drawn = lowest_lots(numbers[kept], source.max_rows, SAMPLE_SEED)
    if len(drawn) < len(examples):
        examples = examples.take(kept[list(drawn)])
    audit = SourceAudit(
        **data_facts(source, reading),
        leaked=len(leaked),
        near=len(overlap.leaked.near),
        leaked_by_split=overlap.by_split,
        shared_sentences=overlap.shared_sentences,
        used=len(examples),
    )
    warnings = [] if source.use else remarks(name, reading)
    warnings += _leak_warnings(name, overlap, source.keep_leaks)
    return ClearedSource(examples, audit, warnings, np.unique(numbers))


def _leak_warnings(name: str, overlap: Overlap, kept: bool) -> Iterator[str]:
    if leaked := len(overlap.leaked.positions):
        fate = "kept, which flatters it" if kept else "removed"
        near = f" Near copies among them: {len(overlap.leaked.near):,}."
        yield f"{name}: Rows also in the target ({fate}): {leaked:,}." + near * bool(
            overlap.leaked.near
        )
    if overlap.near_left_in:
        yield (
            f"{name}: Near copies of the target's rows: {overlap.near_left_in:,}. They flatter it, "
            "and stay only because this run began with them. A run in a new folder removes them."
        )


def containment(sources: Mapping[str, ClearedSource]) -> dict[str, dict[str, float]]:
    """Find for each source the others that hold most of its rows, with the share they hold."""
    names = list(sources)
    if len(names) < 2:
        return {name: {} for name in names}
    sizes = np.array([len(each.numbers) for each in sources.values()])
    every = np.concatenate([each.numbers for each in sources.values()])
    places = np.repeat(np.arange(len(names)), sizes), np.unique(every, return_inverse=True)[1]
    holds = sparse.csr_array((np.ones(len(every)), places))
    shares = (holds @ holds.T).toarray() / sizes[:, None]
    np.fill_diagonal(shares, 0)
    return {
        name: {names[i]: round(float(row[i]), 3) for i in np.flatnonzero(row >= _CONTAINED_SHARE)}
        for name, row in zip(names, shares, strict=True)
    }


def containment_warnings(within: Mapping[str, Mapping[str, float]], known: set[str]) -> list[str]:
    """Name the sources that others contain, in one warning. Pairs within `known` are left out."""
    facts = []
    told: set[frozenset[str]] = set()
    for name, others in within.items():
        for other, share in others.items():
            if (pair := frozenset((name, other))) not in told and not pair <= known:
                told.add(pair)
                facts.append(f"{share:.0%} of {name} is in {other}")
    if not facts:
        return []
    more = f"; and {len(facts) - _MOST_NAMED:,} more" if len(facts) > _MOST_NAMED else ""
    return [
        "Some sources hold the same texts, so their effects may be hard to tell apart: "
        f"{'; '.join(facts[:_MOST_NAMED])}{more}."
    ]
