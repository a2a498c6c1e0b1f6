"""Handles what differs between a CPU and a GPU: transfers, precision and kernels."""

import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from taskpick.trainers.hardware.gpus import is_out_of_memory
from taskpick.trainers.hardware.private_torch import cpu_capabilities

_CPU = cpu_capabilities() if torch.backends.mkldnn.is_available() else {}
_HAS_BFLOAT16 = bool(_CPU.get("avx512_bf16"))
_MKL_IS_SLOW = bool(_CPU.get("avx512_f")) and "AMD" in _CPU["cpu_name"] and not _CPU["amx_bf16"]
"""MKL, which torch multiplies float32 matrices with, does not use these processors' AVX-512."""
_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_WORKING_BYTES = 256 * 2**20
"""Enough to run a large encoder on one long row."""


def move_for_prediction(model: nn.Module, device: str) -> None:
    """Move `model` to `device`, or leave it on the CPU if that would leave no room to run it."""
    try:
        model.to(device)
        if device != "cpu":
            torch.empty(_WORKING_BYTES, dtype=torch.uint8, device=device)
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        model.cpu()
        warnings.warn("The GPU is too full for a model, so it runs on the CPU.", stacklevel=1)


def send(array: NDArray[Any], device: torch.device) -> Tensor:
    """Make a tensor on `device` of an array that nothing will change. The host does not wait."""
    return _ready_for(array, device).to(device, non_blocking=device.type == "cuda")


def fill(target: Tensor, array: NDArray[Any]) -> None:
    """Copy an array into a tensor that stays where it is. The host does not wait."""
    target.copy_(_ready_for(array, target.device), non_blocking=target.is_cuda)


def _ready_for(array: NDArray[Any], device: torch.device) -> Tensor:
    # torch holds a pinned block until the copy from it is done.
    tensor = torch.from_numpy(array)
    return tensor.pin_memory() if device.type == "cuda" else tensor


def half_precision(device: torch.device) -> torch.dtype | None:
    """Choose the 16-bit type to train in: bf16 where the hardware has it, else fp16 on a GPU."""
    if device.type == "cpu":
        return torch.bfloat16 if _HAS_BFLOAT16 else None
    if device.type != "cuda":
        return None
    return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16


@contextmanager
def computing_in(precision: torch.dtype | None, device: torch.device) -> Iterator[None]:
    """Run forward passes in `precision`, or as the weights are if it is `None`."""
    # A cached cast would be left out of a CUDA graph.
    cache = device.type != "cuda"
    cast = torch.autocast(device.type, precision, cache_enabled=cache) if precision else None
    with cast or nullcontext(), without_cudnn_attention(device):
        yield


def without_cudnn_attention(device: torch.device) -> AbstractContextManager[Any]:
    """Keep attention away from cuDNN, which builds a plan for every new shape."""
    return sdpa_kernel(_ATTENTION) if device.type == "cuda" else nullcontext()


@contextmanager
def fast_products() -> Iterator[None]:
    """Have oneDNN multiply a CPU's float32 matrices where it is faster. They keep their precision.

    torch hands them to oneDNN only along with leave to round them, which that does only with AMX.
    """
    onednn: Any = torch.backends.mkldnn  # Its declared types lack `matmul`.
    if not _MKL_IS_SLOW or (before := onednn.matmul.fp32_precision) == "bf16":
        yield  # Another thread may have set it, and will set it back.
        return
    onednn.matmul.fp32_precision = "bf16"
    try:
        yield
    finally:
        onednn.matmul.fp32_precision = before


def wait_for(device: torch.device) -> None:
    """Let queued work finish, so that a clock read next includes it."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
