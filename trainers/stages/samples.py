"""Chooses the rows that a source's own stage and the probe read. It needs no torch."""

import zlib

import numpy as np

from taskpick.spaces.examples import Examples
from taskpick.spaces.spec.training import Training

_STAGE_ROWS = 4800
_PROBE_ROWS = 200
_PROBE_WORDS = 6000


def stage_rows(source: Examples, training: Training) -> Examples:
    """Take as many rows as a source's own stage can use. `training` is as the spec gives it."""
    if training.source_epochs:
        return source
    wanted = max(_STAGE_ROWS, (training.source_steps or 0) * training.source_batch_size)
    return source if len(source) <= wanted else source.take(np.sort(by_hash(source)[:wanted]))


def probe_rows(train: Examples) -> Examples:
    """Take 200 of the target's training rows, or more if their texts are short."""
    order = by_hash(train)
    words = np.cumsum([sum(len(text.split()) for text in train.texts[i]) for i in order])
    return train.take(np.sort(order[: max(_PROBE_ROWS, int((words <= _PROBE_WORDS).sum()))]))


def by_hash(examples: Examples) -> np.ndarray:
    """Order the rows by a hash of their text.

    Unlike a seeded sample, the head of this order stays the same when a leak is removed from
    further down, so the stored stage still serves.
    """
    hashes = [zlib.crc32("\t".join(row).encode(errors="replace")) for row in examples.texts]
    return np.argsort(hashes, kind="stable")
