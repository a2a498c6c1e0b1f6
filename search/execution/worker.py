"""The Ray actor that runs trials, one after another. It touches no database and no run folder."""

import ctypes
import gc
import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from ray import tune

from taskpick.search.execution import reasons
from taskpick.search.execution.trainer import Trainer
from taskpick.search.execution.versions import installation
from taskpick.trainers.outcome import TrialOutcome

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_KEPT_BYTES = 2**31 - 1


class Parcel:
    """Carries an outcome to the driver, which empties it before Tune can write it to disk."""

    def __init__(self, outcome: TrialOutcome) -> None:
        # Ray would copy bytes three times, but hands arrays over in shared memory.
        files = {k: np.frombuffer(v, np.uint8) for k, v in (outcome.member_files or {}).items()}
        self._contents = [(replace(outcome, member_files=None), files)]

    def take(self) -> TrialOutcome:
        outcome, files = self._contents.pop()
        return replace(outcome, member_files={k: v.data for k, v in files.items()} or None)


class Worker(tune.Trainable):
    """A trial is two steps. The first gets ready, which starts the clock; the second trains."""

    def setup(self, config: dict[str, Any], trainer: Trainer) -> None:  # type: ignore[override]
        self._trainer = trainer
        keep_freed_memory()

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        request, started = self.config["request"], time.monotonic()
        report: dict[str, Any] = {"installation": installation()} if self.iteration == 0 else {}
        try:
            if self.iteration == 0:
                with _without_garbage_collection():
                    self._trainer.prepare(request)
                return report
            outcome = self._trainer.train(request, self.config["cpus"])
        except Exception as error:
            # Raising would cost this actor, with its imports and loaded encoders.
            reason = reasons.raised(error, self._trainer.data)
            outcome = TrialOutcome("failed", reason=reason, seconds=time.monotonic() - started)
        return report | {"done": True, "parcel": Parcel(outcome)}


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """It takes a fifth of the time of importing torch and transformers, and finds nothing."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def keep_freed_memory() -> None:
    """glibc hands large blocks back at once, and every fold would then fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
