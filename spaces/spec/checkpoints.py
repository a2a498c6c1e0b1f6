"""Defines an entry of the `checkpoints` section."""

from pydantic import Field

from taskpick.spaces.recipe import Mode
from taskpick.spaces.spec.encoders import Encoder
from taskpick.spaces.spec.section import Section

AUTO = "auto"


class Checkpoint(Section):
    """A model that has already learned other data in full, and so stands for a stage."""

    name: str
    """A Hugging Face id, a model's folder, or the folder of a finished run."""
    revision: str | None = Field(None, pattern=r"^[\w][\w./-]*$")
    """A commit, tag or branch of the hub's repository. By default, the main branch."""
    mode: Mode | None = None
    """By default the one that it is known to have been trained in, or else `cross`."""
    learned: str | None = None
    """What the report calls the data that it learned."""
    base: str | None = None
    """The model that it was trained from. Only against that is a gain credited to the data."""
    automatic: bool = False
    """A run sets this on those that `auto` chose."""

    @property
    def encoder(self) -> Encoder:
        return Encoder(name=self.name, revision=self.revision, mode=self.mode or "cross")

    @property
    def base_encoder(self) -> Encoder | None:
        return None if self.base is None else Encoder(name=self.base, mode=self.encoder.mode)
