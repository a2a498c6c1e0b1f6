"""Decides which rows each step learns from, and at what learning rate."""

import math
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from taskpick.spaces.seeds import derive_seed
from taskpick.spaces.spec.training import Training


class Step(NamedTuple):
    task: str
    rows: NDArray[np.intp]


def target_schedule(task: str, rows: int, training: Training, seed: int) -> list[Step]:
    steps = (training.epochs or 0) * math.ceil(rows / training.batch_size)
    return list(islice(_batches(task, rows, training.batch_size, seed), steps))


def stage_schedule(
    sizes: Mapping[str, int], weights: Mapping[str, float], training: Training, seed: int
) -> list[Step]:
    """Merge and shuffle batches that each hold one source (Mahajan et al. 2020, Textbox 1).

    Each source draws from its own stream, so adding one does not reorder another's rows.
    """
    batches = {task: math.ceil(rows / training.source_batch_size) for task, rows in sizes.items()}
    largest, power = max(batches.values()), 1 / (training.temperature or 1)
    shares = {task: weights.get(task, 1) * (n / largest) ** power for task, n in batches.items()}
    total = sum(batches.values()) if training.source_epochs else training.source_steps or 0
    timed: list[tuple[float, Step]] = []
    for task, count in _apportion(total, shares).items():
        stream = _batches(task, sizes[task], training.source_batch_size, seed)
        generator = np.random.default_rng(derive_seed(seed, "merge", task))
        for epoch in range(training.source_epochs or 1):
            times = generator.random(count)
            # In a short stage it matters which source comes last, so each is spread evenly.
            times = np.sort(times) if training.source_epochs else (np.arange(count) + times) / count
            timed += zip(epoch + times, stream, strict=False)
    return [step for _, step in sorted(timed, key=lambda pair: pair[0])]


def rate_factors(steps: int, warmup: float) -> list[float]:
    """Return each step's share of the peak rate. It rises and falls linearly, and is never zero."""
    rise = math.ceil(warmup * steps)
    return [
        min((step + 1) / (rise + 1), (steps - step) / max(steps - rise, 1)) for step in range(steps)
    ]


def _batches(task: str, rows: int, batch_size: int, seed: int) -> Iterator[Step]:
    """Yield shuffled passes for ever. Batches are even, as a last one of two rows is mere noise."""
    generator = np.random.default_rng(derive_seed(seed, "order", task))
    while True:
        for chosen in np.array_split(generator.permutation(rows), math.ceil(rows / batch_size)):
            yield Step(task, chosen)


def _apportion(total: int, shares: Mapping[str, float]) -> dict[str, int]:
    """Divide `total` in proportion to `shares`, by largest remainder, with at least one each."""
    exact = {task: total * share / sum(shares.values()) for task, share in shares.items()}
    counts = {task: max(1, math.floor(value)) for task, value in exact.items()}
    by_remainder = sorted(exact, key=lambda task: counts[task] - exact[task])
    for task in by_remainder[: max(0, total - sum(counts.values()))]:
        counts[task] += 1
    return counts
