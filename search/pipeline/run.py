"""Runs a whole search, step by step."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from taskpick.search.console import quiet_libraries
from taskpick.search.execution.signals import sigterm_interrupts
from taskpick.search.store.folder import RunFolder
from taskpick.spaces.spec.defaults import with_default_budget
from taskpick.spaces.spec.load import SpecLike, load_spec


def run(
    spec: SpecLike,
    out: str | os.PathLike[str],
    *,
    overrides: Sequence[str] = (),
    address: str | None = None,
    from_run: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Run a search in the folder `out`, or resume, extend or grow the one that is there.

    `spec` is a YAML file's path or a mapping with the same keys, and `overrides` are strings such
    as `search.trials=48`. `address` or `RAY_ADDRESS` joins a Ray cluster; otherwise a private one
    is started. `from_run` is a finished run on fewer labels, whose test rows stay sealed and whose
    findings are the starting point. Progress goes to stderr. Returns what `summary.json` holds.
    """
    started = time.monotonic()
    quiet_libraries()
    checked = with_default_budget(load_spec(spec, overrides))
    folder, origin = (
        RunFolder(Path(out).absolute()),
        RunFolder(Path(from_run)) if from_run else None,
    )

    # Each import waits, so that a mistake in the spec or the data is reported quickly.
    from taskpick.search.pipeline.run_data import read_data

    start = read_data(checked, folder, origin)  # Removes leaks, and seals the test rows.

    from taskpick.search.pipeline.driver import open_run

    with sigterm_interrupts(), open_run(start, folder, address, started) as driver:
        driver.screen()
        driver.begin()
        summary = driver.stored_summary()
        if summary is None:
            driver.run_trials()  # Pins, the search, then confirmation on fresh seeds.
            ending = driver.ending()
            findings = ending.conclude()
            ensemble = ending.ship_ensemble(findings)
            summary = ending.score_sealed_rows(findings, ensemble)
            driver.record_finished(summary)
        return driver.publish(summary).model_dump(mode="json")
