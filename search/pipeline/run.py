"""Runs a whole search, step by step."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from taskpick.search.console import quiet_libraries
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
    prepared = prepare(checked)  # Reads the data, removes leaks and seals the test rows.

    # Imported only now, so that a mistake in the spec or data is reported without the wait.
    from taskpick.search.pipeline.driver import open_run

    with open_run(checked, prepared, Path(out).absolute(), address, started) as driver:
        summary = driver.stored_summary()
        if summary is None:
            driver.run_trials()  # Pins, the search, then confirmation on fresh seeds.
            ending = driver.ending()
            findings = ending.conclude()
            ensemble = ending.ship_ensemble()
            summary = ending.score_sealed_rows(findings, ensemble)
            driver.record_finished(summary)
        return driver.publish(summary).model_dump(mode="json")
