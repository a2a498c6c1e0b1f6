"""One trial as a spec that runs it again, and nothing else."""

from collections.abc import Sequence

import yaml

from taskpick.search.runs.records import TrialRecord
from taskpick.spaces.errors import InputError
from taskpick.spaces.spec.load import dump_spec
from taskpick.spaces.spec.model import Spec


def pinned_spec(spec: Spec, records: Sequence[TrialRecord], number: int) -> str:
    if not 0 <= number < len(records):
        raise InputError(
            f"--pin: there is no trial {number}. This run has {len(records)}, counted from 0."
        )
    record, stored = records[number], dump_spec(spec)
    recipe = record.recipe
    encoder = next(
        each
        for each in (*spec.encoders, *(pin.encoder for pin in spec.pins if pin.encoder))
        if (each.name, each.label) == (recipe.encoder, recipe.encoder_label)
    )
    content = {
        "target": stored["target"],
        "sources": {name: stored["sources"][name] for name in recipe.sources},
        "encoders": [encoder.model_dump(mode="json", exclude_unset=True, exclude={"training"})],
        "training": recipe.training.model_dump(mode="json", exclude_defaults=True),
        "pins": [{"name": f"trial {number}", "sources": [*recipe.sources], "seed": record.seed}],
        # This seed draws the splits and the sources' rows.
        "search": {"trials": 0, "seed": spec.search.seed},
        "ensemble": {"trials": 0},
    }
    if resources := spec.resources.model_dump(mode="json", exclude_defaults=True):
        content["resources"] = resources
    return yaml.safe_dump(content, sort_keys=False, allow_unicode=True)
