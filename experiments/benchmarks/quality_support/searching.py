"""taskpick's side: a whole search, with its defaults and a budget of time."""

import json
import time
from collections.abc import Sequence
from typing import Any

import taskpick.search
from quality_support.scoring import TINY
from quality_support.targets import Split
from taskpick.spaces.files import write_atomically
from taskpick.spaces.spec.defaults import with_default_sources
from taskpick.spaces.spec.load import dump_spec, load_spec


def search(split: Split, overrides: Sequence[str]) -> dict[str, float]:
    """Each search starts afresh, since one that was resumed would have had more time.

    A target never has the set that its own rows are from as a source.
    """
    folder = split.folder / time.strftime("search-%Y%m%d-%H%M%S")
    path = folder / "spec.yaml"
    spec: dict[str, Any] = {"target": split.reference, "search": {"seed": 0}}
    if split.quick:
        spec |= {"sources": {}, "encoders": [TINY], "search": {"trials": 2}}
    write_atomically(path, json.dumps(spec))
    given = with_default_sources(load_spec(path, overrides), split.reference["kind"])
    others = {name: s for name, s in given.sources.items() if s.use != split.target.in_catalog}
    if split.target.in_catalog and len(others) < len(given.sources):
        whole = dump_spec(given.model_copy(update={"sources": others}))
        overrides = []
        write_atomically(path, json.dumps(whole))
    summary = taskpick.search.run(path, folder / "run", overrides=overrides)
    if summary["test"]["n"] != len(split.test):
        raise RuntimeError(f"{split.name}: taskpick and its peers had different test rows")
    return {"score": summary["test"]["score"], "seconds": summary["seconds"]}
