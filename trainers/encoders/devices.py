"""What differs between a CPU and a GPU: transfers, precision and kernels."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, cast

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

_CPU = torch.cpu.get_capabilities() if torch.backends.mkldnn.is_available() else {}
_HAS_BFLOAT16 = bool(_CPU.get("avx512_bf16"))
_MKL_IS_SLOW = bool(_CPU.get("avx512_f")) and "AMD" in _CPU["cpu_name"]
"""MKL, which torch multiplies float32 matrices with, does not use these processors' AVX-512."""


def send(array: NDArray[Any], device: torch.device) -> Tensor:
    """A fresh array as a tensor on `device`. Pinned, the copy does not make the host wait."""
    tensor = torch.from_numpy(array)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def half_precision(device: torch.device) -> torch.dtype | None:
    """The 16-bit type to train in: bf16 where the hardware has it, else fp16 on a GPU."""
    if device.type == "cpu":
        return torch.bfloat16 if _HAS_BFLOAT16 else None
    if device.type != "cuda":
        return None
    return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16


def computing_in(
    precision: torch.dtype | None, device: torch.device
) -> AbstractContextManager[Any]:
    return torch.autocast(device.type, precision) if precision else nullcontext()


def project(layer: nn.Linear, states: Tensor) -> Tensor:
    """`layer(states)`, by the faster kernel. oneDNN's has no gradient."""
    plain = states.is_cpu and not torch.is_grad_enabled() and not torch.is_autocast_enabled("cpu")
    if _MKL_IS_SLOW and plain:
        linear = torch.ops.mkldnn._linear_pointwise
        return cast(Tensor, linear(states, layer.weight, layer.bias, "none", [], ""))
    return nn.functional.linear(states, layer.weight, layer.bias)


def wait_for(device: torch.device) -> None:
    """Let queued work finish, so that a clock read next includes it."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
