"""A whole search, from spec to summary."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from taskpick.search.quiet import quiet_libraries
from taskpick.spaces.prepare import prepare
from taskpick.spaces.spec.defaults import with_default_budget
from taskpick.spaces.spec.load import SpecLike, load_spec


def run(
    spec: SpecLike,
    out: str | os.PathLike[str],
    *,
    overrides: Sequence[str] = (),
    address: str | None = None,
) -> dict[str, Any]:
    """Run a search in the folder `out`, or resume or extend the one that is there.

    `spec` is a YAML file's path or a mapping with the same keys, and `overrides` are strings such
    as `search.trials=48`. `address` or `RAY_ADDRESS` joins a Ray cluster; otherwise a private one
    is started. Progress goes to stderr. Returns what `summary.json` holds.
    """
    started = time.monotonic()
    quiet_libraries()
    checked = with_default_budget(load_spec(spec, overrides))
    prepared = prepare(checked)

    # Imported only now, so that a mistake in the spec or data is reported without the wait.
    from taskpick.search.driver import drive

    summary = drive(checked, prepared, Path(out).absolute(), address, started)
    return summary.model_dump(mode="json")
