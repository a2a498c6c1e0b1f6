"""taskpick's side: a whole search, with its defaults and a budget of time."""

import json
import time
from collections.abc import Sequence
from typing import Any

import taskpick.search
from quality_support.scoring import TINY
from quality_support.targets import Split
from taskpick.search.pipeline.shelf import screen_spec
from taskpick.spaces.files import write_atomically
from taskpick.spaces.spec.load import load_spec


def search(split: Split, overrides: Sequence[str]) -> dict[str, float]:
    """Each search starts afresh, since one that was resumed would have had more time.

    A similarity target has `sources: auto`, whose stages are put on the shelf before the clock
    starts. Any other has the default sources. None has the set that its own rows are from.
    """
    folder = split.folder / time.strftime("search-%Y%m%d-%H%M%S")
    path, screened = folder / "spec.yaml", split.target.kind == "similarity" and not split.quick
    spec: dict[str, Any] = {"target": split.reference, "search": {"seed": 0}}
    if screened:
        spec["sources"] = "auto"
    if split.quick:
        spec |= {"sources": {}, "encoders": [TINY], "search": {"trials": 2}}
    write_atomically(path, json.dumps(spec))
    sources = load_spec(path, overrides).sources
    others = {name: each for name, each in sources.items() if each.use != split.target.in_catalog}
    if split.target.in_catalog and len(others) < len(sources):
        spec["sources"] = {
            n: s.model_dump(mode="json", exclude_unset=True) for n, s in others.items()
        }
        overrides = [each for each in overrides if not each.startswith("sources")]
        write_atomically(path, json.dumps(spec))
    if screened:
        screen_spec(path, (), None)
    summary = taskpick.search.run(path, folder / "run", overrides=overrides)
    if summary["test"]["n"] != len(split.test):
        raise RuntimeError(f"{split.name}: taskpick and its peers had different test rows")
    return {"score": summary["test"]["score"], "seconds": summary["seconds"]}
