"""Turns what an earlier format stored into what today's would have. Nothing is written.

No other module of `search` knows that there were other formats. A run that is extended keeps its
old trials as they were stored, so these are recognised by what they lack.

1. The study noted an `identity`. There were no stored splits, and trials had no provenance.
2. The study noted a `basis`. Texts were cut at 128 tokens, and `--from` did not count test looks.
3. The study notes `conditions`, which hold the defaults that the run began with.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

import yaml

from taskpick.search.store.folder import RunFolder
from taskpick.spaces.errors import InputError
from taskpick.spaces.recipe import Recipe
from taskpick.spaces.spec.encoders import Encoder

FORMAT = 3

Json = dict[str, Any]

_DEFAULTS_OF_2 = {
    "max_length": 128,
    "rare_class_weight": 0,
    "best_sequence": False,
    "linear": False,
}
_DEFAULTS_OF_1 = _DEFAULTS_OF_2 | {"least_class_steps": 0}
_UNKNOWN = "not recorded"


def refuse_newer_format(found: int, path: Path) -> None:
    if found > FORMAT:
        raise InputError(
            f"{path} has format {found}, and this taskpick reads up to {FORMAT}. Upgrade taskpick."
        )


def unrecorded_rules(folder: RunFolder) -> Literal[1] | None:
    """Give the rules of a run that has begun and has no stored splits; `None` for a new run."""
    return 1 if folder.study.exists() and folder.spec.exists() else None


def migrate_study(notes: Json, records: list[Json], folder: RunFolder) -> tuple[Json, list[Json]]:
    refuse_newer_format(notes.get("format", FORMAT), folder.study)
    if "conditions" not in notes and notes.keys() & {"basis", "identity"}:
        basis = notes.get("basis") or _basis(notes["identity"], folder)
        defaults = _DEFAULTS_OF_1 if basis["rules"] == 1 else _DEFAULTS_OF_2
        notes = notes | {"conditions": basis | {"defaults": defaults}}
        if folder.earlier_splits.exists():
            notes["looks"] = _with_an_earlier_look(notes.get("looks", []))
    if notes.get("conditions", {}).get("rules") == 1:
        records = [
            each | {"provenance": each.get("provenance") or _provenance(each["recipe"])}
            for each in records
        ]
    return notes, records


def migrate_summary(
    summary: Json, folder: RunFolder, read_recipes: Callable[[], Sequence[Recipe]]
) -> Json:
    """`read_recipes` gives each trial's recipe."""
    refuse_newer_format(found := summary["format"], folder.summary)
    if found < 2:
        findings, recipes = summary["findings"], read_recipes()
        leaders = [recipes[n] for each in findings["encoders"].values() for n in each["trials"][:1]]
        summary["settings"] = {
            recipe.encoder_label: _provenance(recipe.model_dump())
            for recipe in (*leaders, Recipe.model_validate(findings["recommended"]["recipe"]))
        }
        # A recipe with several roles had one entry, under all their names.
        summary["baselines"] = [
            each | {"name": role}
            for each in summary.get("baselines", [])
            for role in each["name"].split(", ")
        ]
    if found < 3 and folder.earlier_splits.exists():
        summary["test"]["looks"] += 1  # The run that it came from had at least one.
    return migrate_details(summary) | {"format": FORMAT}


def migrate_details(details: Json) -> Json:
    """Rename what the error analysis of formats 1 and 2 called `moves`. A summary has one too."""
    for each in (details.get("errors") or {}).get("slices", ()):
        if "moves" in each:
            each["effects"] = each.pop("moves")
    return details


def _with_an_earlier_look(looks: list[Any]) -> list[Any]:
    return looks if None in looks else [None, *looks]


def _basis(identity: Json, folder: RunFolder) -> Json:
    spec = yaml.safe_load(folder.spec.read_bytes()) if folder.spec.exists() else {"target": {}}
    others = (
        "encoders",
        "sources",
        "the rows of sources.",
        "search.together",
        "search.max_sources",
    )
    return {
        "rules": 1,
        "common": {key: value for key, value in identity.items() if not key.startswith(others)},
        "encoders": {Encoder(**each).label: each for each in identity["encoders"]},
        "sources": {
            name: {
                "rows": identity[f"the rows of sources.{name}"],
                "weight": identity[f"sources.{name}.weight"],
                "held_out": [*spec["target"].get("held_out", ())],
            }
            for name in identity["sources"]
        },
        "considered": identity["sources"],
    }


def _provenance(recipe: Json) -> Json:
    """Say what is known of a trial that recorded only what the spec gave."""
    given = {name: value for name, value in recipe["training"].items() if name != "half_precision"}
    left_open = ["learning_rate", "epochs", "source_learning_rate", "temperature", "dropout"]
    left_open += [] if given["source_epochs"] else ["source_steps"]
    unknown = {name: _UNKNOWN for name in left_open if given[name] is None}
    return {
        "fingerprint": _UNKNOWN,
        "settings": given | unknown | {"mixing": None},
        "revisions": dict.fromkeys([recipe["encoder"], *recipe["fuse"]], _UNKNOWN),
    }
