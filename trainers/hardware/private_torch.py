"""Wraps every private operator of torch that taskpick calls.

torch's own optimisers are built on these. Each function that takes lists runs as a few kernels
on a GPU, however long the lists are.
"""

from collections.abc import Mapping
from typing import Any, cast

import torch
from torch import Tensor

_BETAS = (0.9, 0.999)
_EPSILON = 1e-8


def cpu_capabilities() -> Mapping[str, Any]:
    if hasattr(torch.cpu, "get_capabilities"):
        return torch.cpu.get_capabilities()
    return {"avx512_bf16": torch.cpu._is_avx512_bf16_supported()}  # All that older ones tell.


def norms(tensors: list[Tensor]) -> Tensor:
    return torch.stack(torch._foreach_norm(tensors))


def copy_all(targets: list[Tensor], sources: list[Tensor]) -> None:
    torch._foreach_copy_(targets, sources)


def zero_all(tensors: list[Tensor]) -> None:
    torch._foreach_zero_(tensors)


def add_to_all(tensors: list[Tensor], amount: float | Tensor) -> None:
    if isinstance(amount, Tensor):
        torch._foreach_add_(tensors, [amount] * len(tensors))
    else:
        torch._foreach_add_(tensors, amount)


def adamw(
    weights: list[Tensor],
    gradients: list[Tensor],
    means: list[Tensor],
    squares: list[Tensor],
    steps: list[Tensor],
    *,
    rate: Tensor,
    decay: float,
    divisor: Tensor,
    skip: Tensor | None = None,
) -> None:
    """Take one step on `gradients / divisor`, unless `skip` is 1. `steps` already counts it."""
    torch._fused_adamw_(
        weights,
        gradients,
        means,
        squares,
        [],
        steps,
        lr=cast(float, rate),
        beta1=_BETAS[0],
        beta2=_BETAS[1],
        weight_decay=decay,
        eps=_EPSILON,
        amsgrad=False,
        maximize=False,
        grad_scale=divisor,
        found_inf=skip,
    )


def adamax(
    weights: list[Tensor],
    gradients: list[Tensor],
    means: list[Tensor],
    peaks: list[Tensor],
    step: Tensor,
    *,
    rate: Tensor,
    decay: float,
    divisor: Tensor,
) -> None:
    """Take one step with decoupled decay. The gradients serve as scratch space."""
    torch._foreach_div_(gradients, divisor)
    torch._foreach_lerp_(means, gradients, 1 - _BETAS[0])
    torch._foreach_abs_(gradients)
    torch._foreach_add_(gradients, _EPSILON)
    torch._foreach_mul_(peaks, _BETAS[1])
    torch._foreach_maximum_(peaks, gradients)
    torch._foreach_copy_(gradients, means)
    torch._foreach_div_(gradients, peaks)
    torch._foreach_mul_(gradients, rate / (_BETAS[0] ** step - 1))
    if decay:
        torch._foreach_mul_(weights, 1 - rate * decay)
    torch._foreach_add_(weights, gradients)
