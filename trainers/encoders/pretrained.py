"""Finds and loads the body that a recipe starts from."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from taskpick.spaces.encoders.listing import listed, listed_prompt, prompt_of
from taskpick.spaces.recipe import Fusion, Mode, Recipe
from taskpick.trainers.encoders.body import Body
from taskpick.trainers.encoders.files import fingerprint, locate
from taskpick.trainers.encoders.fusion import fuse
from taskpick.trainers.encoders.pooling import Simple


@dataclass(frozen=True)
class Pretrained:
    """Everything that decides an untrained body. It is cheap to make, and can key a cache."""

    folders: tuple[Path, ...]
    stamps: tuple[str, ...]
    """The fingerprint of each folder's files, which differs between revisions."""
    mode: Mode
    fusion: Fusion
    prompts: tuple[str | None, ...]
    """`None` leaves a folder its own default prompt."""
    poolings: tuple[Simple | None, ...]
    lora: int | None

    @classmethod
    def of(cls, recipe: Recipe, locations: Mapping[str, str]) -> Self:
        """`locations` maps those of `recipe.encoder_names` that were shipped to their folders."""
        folders = tuple(locate(locations.get(name, name)) for name in recipe.encoder_names)
        stamps = tuple(map(fingerprint, folders))
        prompts = (prompt_of(recipe), *(listed_prompt(name, recipe.mode) for name in recipe.fuse))
        poolings = tuple(
            each.pooling if each else None for each in map(listed, recipe.encoder_names)
        )
        return cls(folders, stamps, recipe.mode, recipe.fusion, prompts, poolings, recipe.lora)

    @property
    def fingerprint(self) -> str:
        """A hash that changes whenever the body, or the tokens that it reads, would."""
        inputs = (self.stamps, self.mode, self.fusion, self.prompts, self.poolings, self.lora)
        return hashlib.sha256(repr(inputs).encode()).hexdigest()[:32]

    def load(self) -> Body:
        """Load a new body onto the CPU."""
        parts = [
            Body(folder, self.mode, prompt=prompt, pooling=pooling, lora=self.lora)
            for folder, prompt, pooling in zip(
                self.folders, self.prompts, self.poolings, strict=True
            )
        ]
        return fuse(parts, self.fusion)
