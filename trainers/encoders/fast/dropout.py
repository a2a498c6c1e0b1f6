"""Applies dropout in a way that costs a CPU one multiplication.

Drawing a mask takes a CPU longer than some of the layers it follows. So one long run of
independent draws is made once, and each mask is a window on it at a random offset.
"""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn

_SHORTEST_RUN = 1 << 20


def rate_of(dropout: nn.Dropout | None) -> float:
    return dropout.p if dropout is not None and dropout.training else 0.0


def drop(values: Tensor, rate: float) -> Tensor:
    if not rate:
        return values
    return values * _mask(values, rate) if values.is_cpu else nn.functional.dropout(values, rate)


def drop_and_add(values: Tensor, rate: float, residual: Tensor) -> Tensor:
    if rate and values.is_cpu:
        return torch.addcmul(residual, values, _mask(values, rate))
    return residual + drop(values, rate)


def _mask(like: Tensor, rate: float) -> Tensor:
    size = like.numel()
    run = _draws(rate, max(_SHORTEST_RUN, 2 << size.bit_length()), like.dtype)
    # torch's generator picks the offset, so seeding and checkpointing work as they always do.
    offset = int(torch.randint(len(run) - size, ()))
    return run[offset : offset + size].view(like.shape)


@lru_cache(maxsize=8)
def _draws(rate: float, size: int, dtype: torch.dtype) -> Tensor:
    kept = np.random.default_rng(0).random(size, dtype=np.float32) >= rate
    return torch.from_numpy(kept * np.float32(1 / (1 - rate))).to(dtype)
