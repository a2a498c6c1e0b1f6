"""Defines what every contender is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from transformers.trainer_pt_utils import get_length_grouped_indices

from taskpick.spaces.examples import Examples
from taskpick.trainers.hardware.devices import wait_for

BATCH = 16
MAX_LENGTH = 128
WARM_STEPS = 2

Batches = Sequence[Sequence[int]]


@dataclass(frozen=True)
class Workload:
    folder: Path
    pairs: Examples
    device: str
    clock: Callable[[], float]

    def now(self) -> float:
        wait_for(torch.device(self.device))
        return self.clock()


def typical_batches(lengths: Sequence[int], steps: int, *, grouped: bool) -> Batches:
    """Choose warm-up batches, then `steps` of an epoch's, from its narrowest to its widest.

    So a few steps pad as the epoch does, and grouping by length gets its full benefit.
    """
    generator = torch.Generator().manual_seed(0)
    if grouped:
        order = get_length_grouped_indices(lengths, BATCH, generator=generator)
    else:
        order = torch.randperm(len(lengths), generator=generator).tolist()
    epoch = [order[start : start + BATCH] for start in range(0, len(order) - BATCH + 1, BATCH)]
    epoch.sort(key=lambda batch: max(lengths[row] for row in batch))
    places = ((np.arange(steps) + 0.5) / steps * len(epoch)).astype(int)
    chosen = [epoch[place] for place in np.random.default_rng(0).permutation(places)]
    return [*epoch[len(epoch) // 2 :][:WARM_STEPS], *chosen]
