"""Records what a run's trials rest on, so that a run can grow and never mixes two searches.

Sources, encoders and held-out sets may be added, and sources removed. What a stored trial used may
not change: its fingerprint would then no longer be the one that the run gives its recipe.
"""

import hashlib
import json
import uuid
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from pydantic import BaseModel

from taskpick.search.store.folder import RunFolder, damaged
from taskpick.search.store.opening import save_spec, stored_spec
from taskpick.search.store.screening import Screening
from taskpick.search.store.study import FORMAT, Study
from taskpick.spaces.audit.splits import Rules
from taskpick.spaces.errors import InputError
from taskpick.spaces.examples import Examples
from taskpick.spaces.files import write_atomically
from taskpick.spaces.prepare import Prepared
from taskpick.spaces.recipe import Recipe
from taskpick.spaces.seeds import derive_seed
from taskpick.spaces.spec.encoders import Encoder
from taskpick.spaces.spec.model import Spec

_FREE_SEARCH_KEYS = {
    "trials",
    "minutes",
    "together",
    "max_sources",
    "screen",
    "probed",
    "shortlist",
}
"""These say which trials are run, and change none."""


class HeadStart(BaseModel, frozen=True):
    """Holds what is known before the first trial, from a screen or from an earlier run."""

    first: tuple[tuple[Recipe, int | None], ...] = ()
    """Recipes to try first, each with the seed whose stage is in the cache, if there is one."""
    prior: tuple[tuple[Recipe, float], ...] = ()
    """An earlier run's recipes and scores."""


class SourceBasis(BaseModel, frozen=True):
    rows: str
    """The fingerprint of the rows that trials train on."""
    weight: float
    held_out: tuple[str, ...]
    """The held-out sets whose rows were removed from it. Later ones were not."""


class Basis(BaseModel, frozen=True):
    rules: Rules
    common: dict[str, Any]
    """What every trial depends on, by the words that a message would use for it."""
    encoders: dict[str, dict[str, Any]]
    """By label."""
    sources: dict[str, SourceBasis]
    """Every source that has been searched, in the order in which recipes list them."""
    considered: tuple[str, ...] = ()
    """Every source that has been searched or screened."""
    mixing: Literal["multitask", "merged"] | None = None
    """What a screen set `training.mixing` to."""
    screening: Screening | None = None
    head_start: HeadStart = HeadStart()

    @classmethod
    def of(cls, spec: Spec, prepared: Prepared) -> "Basis":
        """Describe a spec and the sources read so far. Data counts by content, so files may move.

        Settings at their default are left out, so that a release which adds one changes nothing.
        """
        data = prepared.search
        settings = spec.model_dump(
            mode="json",
            exclude_defaults=True,
            include={"training", "ranges", "search"},
            exclude={"search": _FREE_SEARCH_KEYS},
        )
        common = {
            **{f"{key}.{name}": v for key, part in settings.items() for name, v in part.items()},
            "target.metric": data.metric,
            "target.folds": len(data.folds),
            "the rows of each fold": derive_seed(repr(data.folds)),
            **{f"the rows of {k}": each.fingerprint for k, each in _target_sets(prepared).items()},
        }
        held_out = tuple(prepared.held_out)
        return cls(
            rules=prepared.splits.rules,
            common=common,
            encoders={
                each.label: each.model_dump(
                    mode="json", exclude_defaults=True, exclude={"cpus", "gpus"}
                )
                for each in spec.encoders
            },
            sources={
                name: SourceBasis(
                    rows=rows.fingerprint, weight=spec.sources[name].weight, held_out=held_out
                )
                for name, rows in data.sources.items()
            },
            considered=tuple(data.sources),
        )

    def fingerprint(self, recipe: Recipe) -> str:
        """Hash what a trial of this recipe uses: no other source or encoder affects it."""
        used = {
            "recipe": recipe.model_dump(mode="json", exclude_defaults=True),
            "sources": [self.sources[name].rows for name in recipe.sources],
            "target": {
                key: value
                for key, value in self.common.items()
                if key.startswith(("the rows", "target.")) and key != "the rows of target.test"
            },
        }
        return hashlib.sha256(json.dumps(used, sort_keys=True).encode()).hexdigest()[:32]

    def grown(self, present: "Basis") -> "Basis":
        """Add the present spec's sources and encoders. Removed sources keep their entries."""
        sources = dict(self.sources)
        for name, source in present.sources.items():
            old = sources.get(name)
            same_rows = old is not None and old.rows == source.rows
            sources[name] = (
                source.model_copy(update={"held_out": old.held_out})
                if old and same_rows
                else source
            )
        return self.model_copy(
            update={
                "common": present.common,
                "encoders": present.encoders,
                "sources": sources,
                "considered": tuple(dict.fromkeys([*self.considered, *present.considered])),
            }
        )


def data_sets(prepared: Prepared) -> dict[str, Examples]:
    """Give every set that trials see or that is sealed, by its key in the spec."""
    sources = prepared.search.sources
    return _target_sets(prepared) | {f"sources.{name}": rows for name, rows in sources.items()}


def _target_sets(prepared: Prepared) -> dict[str, Examples]:
    data = prepared.search
    validation = {"target.validation": data.validation} if data.validation else {}
    return {"target": data.train, **validation, "target.test": prepared.test}


def stored_basis(study: Study, folder: RunFolder) -> Basis | None:
    """Read the run's basis, migrating that of format 1 in memory. A new study has none."""
    try:
        if "basis" in study.notes:
            return Basis.model_validate(study.notes["basis"])
        if "identity" in study.notes:
            held_out = stored_spec(folder).target.held_out if folder.spec.exists() else {}
            return _from_format_1(study.notes["identity"], tuple(held_out))
    except InputError:
        raise
    except (KeyError, ValueError) as error:
        raise damaged(folder.study) from error
    return None


def _from_format_1(identity: Mapping[str, Any], held_out: tuple[str, ...]) -> Basis:
    free = {"encoders", "sources", *(f"search.{key}" for key in _FREE_SEARCH_KEYS)}
    return Basis(
        rules=1,
        common={
            key: value
            for key, value in identity.items()
            if key not in free and not key.startswith(("sources.", "the rows of sources."))
        },
        encoders={Encoder(**each).label: each for each in identity["encoders"]},
        sources={
            name: SourceBasis(
                rows=identity[f"the rows of sources.{name}"],
                weight=identity[f"sources.{name}.weight"],
                held_out=held_out,
            )
            for name in identity["sources"]
        },
        considered=identity["sources"],
    )


def continued(study: Study, present: Basis, folder: RunFolder) -> Basis:
    """Return the basis to go on with, or refuse what would make the trials so far incomparable."""
    old = stored_basis(study, folder)
    if old is None:
        return present
    if old.rules != present.rules and study.has_results:
        raise damaged(folder.splits)
    new = old.grown(present)
    changes = list(dict.fromkeys(_changes(study, old, new)))
    if not study.has_results:
        # Nothing has been learnt yet, so a mended spec or machine may start afresh.
        return present if changes or old.rules != present.rules else new
    if changes:
        raise InputError(
            f"the run in {folder.root} began with another spec or other data. What changed:"
            + "".join(f"\n  {change}" for change in changes)
            + f"\nUndo that, or give a new folder as --out; with more labels, add --from "
            f"{folder.root}. Sources, encoders and held-out sets may be added, and sources "
            "removed. The budget, pins, ensemble, resources and tracking may change."
        )
    return new


def _changes(study: Study, old: Basis, new: Basis) -> Iterator[str]:
    for key in {**old.common, **new.common}:
        before, after = old.common.get(key, "left out"), new.common.get(key, "left out")
        if before != after:
            yield key if key.startswith("the rows") else f"{key}: was {before}, is now {after}"
    target_changed = old.common != new.common
    for record in study.records:
        recipe, label = record.recipe, record.recipe.encoder_label
        if record.params and old.encoders.get(label) != new.encoders.get(label):
            now = new.encoders.get(label, "left out")
            yield f"encoders: was {old.encoders.get(label)}, is now {now}"
        then = record.provenance.fingerprint if record.provenance else old.fingerprint(recipe)
        is_stale = then != new.fingerprint(recipe) and not target_changed
        for name in recipe.sources:
            before, after = old.sources[name], new.sources[name]
            if is_stale and before.rows != after.rows:
                yield f"the rows of sources.{name}"
            if before.weight != after.weight:
                yield f"sources.{name}.weight: was {before.weight}, is now {after.weight}"


def register(basis: Basis, spec: Spec, prepared: Prepared, study: Study, folder: RunFolder) -> None:
    """Store what `continued` gave, with the spec and the splits. This migrates format 1."""
    old = stored_basis(study, folder)
    is_new = old is None or (old.common, old.encoders, old.sources) != (
        basis.common,
        basis.encoders,
        basis.sources,
    )
    if not study.has_results and (is_new or study.notes.get("gave_up")):
        study.reset()
        study.note("key", uuid.uuid4().hex)
    # The splits come before the spec, since a spec without them marks a run of format 1.
    write_atomically(folder.splits, prepared.splits.model_dump_json() + "\n")
    study.note("format", FORMAT)
    study.note("basis", basis.model_dump(mode="json"))
    save_spec(spec, folder)
