"""Holds the one rule for the device: a GPU is used only if a kernel has run on it.

torch and Ray both count cards that the installed build has no kernels for. A driver imports this
module, so torch is imported only inside its functions.
"""

import re
import sys
import warnings
from dataclasses import dataclass

from taskpick.spaces.errors import InputError
from taskpick.trainers.hardware.gpu_memory import is_out_of_memory


@dataclass(frozen=True)
class Cards:
    smallest_bytes: int | None = None
    """The memory of the machine's smallest card. 0 if they cannot be used, `None` if unknown."""
    problem: str | None = None
    """Why they cannot be used, if the user can mend it."""
    count: int = 0


def choose_device(device: str | None = None) -> str:
    """Check the device that a user named. With none, take a GPU that works, or else the CPU."""
    if device == "cpu":
        return device
    if device is None:
        import torch

        if not torch.cuda.is_available():
            return "cpu"
        if problem := card_problem("cuda"):
            warnings.warn(f"The CPU is used, because the GPU failed ({problem}).", stacklevel=1)
        return "cpu" if problem else "cuda"
    # A caller may well pass a `torch.device`.
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9][0-9]?))?", name := str(device)):
        raise InputError(f"device: {name!r} is not supported. Give cpu, cuda, or one like cuda:1.")
    if name != "cpu" and (problem := card_problem(name)):
        raise InputError(
            f"device: torch cannot use {name} ({problem}). Give cpu, or run `taskpick doctor`."
        )
    return name


def try_cards() -> Cards:
    """Try every card of this machine. A trial may be sent to any of them, so all must work."""
    if not may_have_cards():
        return Cards(0)
    import torch

    cards = [f"cuda:{number}" for number in range(max(1, torch.cuda.device_count()))]
    if problem := next(filter(None, map(card_problem, cards)), None):
        return Cards(0, problem)
    sizes = [torch.cuda.get_device_properties(card).total_memory for card in cards]
    return Cards(min(sizes), count=len(cards))


def may_have_cards() -> bool:
    """Ray counts a Mac's own GPU, which taskpick does not use."""
    return sys.platform != "darwin"


def card_problem(card: str) -> str | None:
    """Run a kernel on a card, and say what went wrong, if anything did."""
    import torch

    try:
        with warnings.catch_warnings(action="ignore"):
            torch.ones(1, device=card).add(1).item()
    except Exception as error:  # A build without CUDA raises an AssertionError.
        # A card that others have filled for now still works.
        if not is_out_of_memory(error):
            return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
    return None
