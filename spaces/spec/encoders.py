"""An entry of the `encoders` section."""

from typing import Self

from pydantic import NonNegativeFloat, PositiveFloat, model_validator

from taskpick.spaces.recipe import Fusion, Mode, Recipe, encoder_label
from taskpick.spaces.spec.section import Section
from taskpick.spaces.spec.training import Training


class Encoder(Section):
    """A pretrained transformer and how it is used."""

    name: str
    """A Hugging Face id, or a folder relative to the spec."""
    mode: Mode = "cross"
    """`cross` reads a pair as one input; `bi` encodes each text alone."""
    training: Training = Training()
    """Settings for this encoder alone. They beat the spec's `training` and `ranges`."""
    cpus: PositiveFloat | None = None
    """Overrides `resources.cpus`."""
    gpus: NonNegativeFloat | None = None
    """Overrides `resources.gpus`."""
    fuse: tuple[str, ...] = ()
    """Further encoders, each with its own tokenizer, trained with this one under one head."""
    fusion: Fusion = "concat"
    """How the fused encoders' vectors become one."""
    refit: bool = False
    """Once the folds are scored, train one model on all the training rows, and keep only it."""

    @model_validator(mode="after")
    def _fuses_others(self) -> Self:
        if len({self.name, *self.fuse}) <= len(self.fuse):
            raise ValueError("an encoder is fused with itself; name each one once")
        if self.fusion != "concat" and not self.fuse:
            raise ValueError("fusion needs further encoders; name them under `fuse`")
        return self

    @property
    def label(self) -> str:
        return encoder_label(self.name, self.mode, self.fuse, self.fusion)

    def recipe(
        self, sources: tuple[str, ...], weights: dict[str, float], training: Training
    ) -> Recipe:
        return Recipe(
            encoder=self.name,
            mode=self.mode,
            sources=sources,
            weights=weights,
            training=training,
            fuse=self.fuse,
            fusion=self.fusion,
            refit=self.refit,
        )
