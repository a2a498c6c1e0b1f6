"""This module clears a source of leaks, and finds sources that contain one another."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from taskpick.spaces.audit import old_rules
from taskpick.spaces.audit.findings import data_facts, remarks
from taskpick.spaces.audit.id_columns import IdColumns, source_ids
from taskpick.spaces.audit.keys import key_numbers
from taskpick.spaces.audit.leaks import Cause, Rows, TargetIndex
from taskpick.spaces.audit.report import SourceAudit
from taskpick.spaces.audit.splits import TODAY, Rules, lowest_lots
from taskpick.spaces.examples import Examples
from taskpick.spaces.sources import SAMPLE_SEED, SourceHandle

_CONTAINED_SHARE = 0.5
_MOST_NAMED = 5
_CAUSES: dict[Cause, str] = {
    "exact": "Copies",
    "near": "Near copies",
    "contained": "With a text that contains one of the target's or lies within one",
    "same_unit": "With the id of one of its patients or documents",
}


@dataclass(frozen=True)
class ClearedSource:
    examples: Examples
    """Without leaks, and cut to `max_rows`. It is empty if every row leaks."""
    audit: SourceAudit
    warnings: list[str]
    numbers: NDArray[np.uint64]
    """The distinct hashes of all the rows that were read."""


def clear_source(
    handle: SourceHandle, index: TargetIndex, columns: IdColumns, rules: Rules, seed: int
) -> ClearedSource:
    """Read a source, remove the rows that leak the target's, and cut it to `max_rows`."""
    name, source, reading = handle.name, handle.source, handle.read(with_ids=bool(index.ids))
    examples = reading.examples
    rows = Rows.of(examples.kind, examples.texts, source_ids(source.group, examples, columns))
    numbers = key_numbers(rows.keys)
    leaks = found = index.leaks(rows)
    if rules == TODAY:
        kept = np.delete(np.arange(len(examples)), [] if source.keep_leaks else list(leaks))
        used = kept[list(lowest_lots(numbers[kept], source.max_rows, SAMPLE_SEED))]
    else:
        leaks, used = old_rules.source_rows(handle, examples, index, rules, seed)
    causes = Counter(leak.cause for leak in leaks.values())
    audit = SourceAudit(
        **data_facts(source, reading),
        leaked=len(leaks),
        near=causes["near"],
        contained=causes["contained"],
        same_unit=causes["same_unit"],
        leaked_by_split=Counter(name for leak in leaks.values() for name in sorted(leak.splits)),
        shared_sentences=index.shared_sentences(
            key for position, key in enumerate(rows.keys) if position not in leaks
        ),
        used=len(used),
    )
    warnings = [] if source.use else remarks(name, reading)
    if leaks:
        warnings.append(_leak_warning(name, causes, source.keep_leaks))
    if left_in := len(found.keys() - leaks.keys() & set(used.tolist())):
        warnings.append(
            f"{name}: Rows that leak the target's: {left_in:,}. They flatter it, and stay only "
            "because this run began with them. A run in a new folder removes them."
        )
    examples = replace(examples, columns={})
    examples = examples.take(used) if len(used) < len(examples) else examples
    return ClearedSource(examples, audit, warnings, np.unique(numbers))


def _leak_warning(name: str, causes: Counter[Cause], kept: bool) -> str:
    fate = "kept, which flatters it" if kept else "removed"
    why = "".join(f" {_CAUSES[c]}: {causes[c]:,}." for c in _CAUSES if causes[c])
    ids = " If its ids are unrelated to the target's, give this source `group: none`."
    start = f"{name}: Rows that leak the target's ({fate}): {causes.total():,}."
    return start + why + ids * bool(causes["same_unit"])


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
