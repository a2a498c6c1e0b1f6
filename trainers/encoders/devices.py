"""What differs between a CPU and a GPU: transfers and precision."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor


def send(array: NDArray[Any], device: torch.device) -> Tensor:
    """A fresh array as a tensor on `device`. Pinned, the copy does not make the host wait."""
    tensor = torch.from_numpy(array)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def half_precision(device: torch.device) -> torch.dtype | None:
    """The 16-bit type to train in: bf16 where the card has it, else fp16; none on a CPU."""
    if device.type != "cuda":
        return None
    return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16


def wait_for(device: torch.device) -> None:
    """Let queued work finish, so that a clock read next includes it."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
