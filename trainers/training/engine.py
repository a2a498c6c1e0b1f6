"""Defines the engine, which a worker owns and asks to run its trials."""

from collections.abc import Mapping

import torch

from taskpick.spaces.recipe import Recipe
from taskpick.spaces.search_data import SearchData
from taskpick.trainers.outcome import TrialOutcome, TrialRequest
from taskpick.trainers.training.cards import CONTEXT_BYTES
from taskpick.trainers.training.setup import Setup
from taskpick.trainers.training.trial import run_trial


class Engine:
    """Runs trials on one device, one at a time, and keeps what the next can use again.

    `locations` maps encoder names to folders on this machine. It is read at each use, so its owner
    may add to it.
    """

    def __init__(self, device: str = "cpu", locations: Mapping[str, str] = {}) -> None:
        self.device, self.locations = device, locations

    def setup(self, recipe: Recipe, data: SearchData) -> Setup:
        """Load the recipe's encoder onto the device, unless it is there, and fill in settings."""
        return Setup.of(recipe, data, self.device, self.locations)

    def run(self, request: TrialRequest, data: SearchData) -> TrialOutcome:
        """Train and score a recipe."""
        return run_trial(request, data, device=self.device, locations=self.locations)

    def hold_to(self, share: float) -> None:
        """Limit this process to a share of its card's memory, from 0 to 1."""
        device = torch.device(self.device)
        if device.type == "cuda":
            whole = torch.cuda.get_device_properties(device).total_memory
            fraction = 1.0 if share >= 1 else max(share - CONTEXT_BYTES / whole, share / 4)
            torch.cuda.set_per_process_memory_fraction(fraction, device.index)
