"""Defines a recipe, which is one point of the search space."""

import re
import zlib
from typing import Literal

from pydantic import Field

from taskpick.spaces.spec.section import Section
from taskpick.spaces.spec.training import Training

Mode = Literal["cross", "bi"]
LearnerName = Literal["fine_tuning", "linear"]
NGRAMS, KEY_SENTENCE = "ngrams", "key_sentence"
WITHOUT_ENCODER = (NGRAMS, KEY_SENTENCE)
"""These stand in an encoder's place for the linear learners that have none."""
Fusion = Literal["concat", "mean", "max", "conv"]


class Recipe(Section):
    """Everything but the seed and the data that decides what a trial learns."""

    encoder: str
    """A hub id or an absolute folder."""
    mode: Mode
    sources: tuple[str, ...] = ()
    """In the spec's order."""
    weights: dict[str, float] = Field(default_factory=dict)
    """The mixing weights of those sources whose weight is not 1."""
    training: Training = Training()
    fuse: tuple[str, ...] = ()
    """Further encoders, trained with the first under one head."""
    fusion: Fusion = "concat"
    refit: bool = False
    """The member is one model, trained on all the training rows once the folds are scored."""
    revision: str | None = None
    """The first encoder's commit, tag or branch on the hub."""
    prompt: str | None = None
    """Text put before each input of the first encoder. `None` means the checkpoint's default."""
    lora: int | None = None
    """The rank of the adapters that train in place of the encoders' own weights."""
    learner: LearnerName = "fine_tuning"
    ngrams: bool = False
    """Whether a linear learner reads n-grams beside its encoders' vectors."""

    @property
    def checkpoint(self) -> str:
        """The first encoder as `locate` takes it: `name`, or `name@revision`."""
        return checkpoint_name(self.encoder, self.revision)

    @property
    def encoder_names(self) -> tuple[str, ...]:
        """Every checkpoint that the recipe loads."""
        return () if self.encoder in WITHOUT_ENCODER else (self.checkpoint, *self.fuse)

    def each_encoder(self) -> list["Recipe"]:
        """Give a recipe for each of the encoders alone."""
        further: dict[str, object] = {"fuse": (), "revision": None, "prompt": None}
        changes: list[dict[str, object]] = [
            {"fuse": ()},
            *({"encoder": name, **further} for name in self.fuse),
        ]
        return [self.model_copy(update=each) for each in changes[: len(self.encoder_names)]]

    @property
    def encoder_label(self) -> str:
        """Name the use of an encoder: `minilm-bi`, `minilm-lora8-bi` or `minilm+ngrams-linear`."""
        names = [*map(_short_name, self.encoder_names), *[NGRAMS] * self.ngrams]
        parts, prompt = ["+".join(names) if self.encoder_names else self.encoder], self.prompt
        if self.fuse and self.learner == "fine_tuning":
            parts.append(self.fusion)
        if prompt is not None:
            # A spec may compare two prompts, and each use needs a label of its own.
            digest = zlib.crc32(prompt.encode()) % 16**3
            parts.append(f"prompt{digest:03x}" if prompt else "noprompt")
        if self.lora:
            parts.append(f"lora{self.lora}")
        if self.learner == "fine_tuning":
            return "-".join([*parts, self.mode])
        return "-".join([*parts, *["cross"] * (self.mode == "cross"), self.learner])

    @property
    def label(self) -> str:
        """As leaderboards show it: `minilm-bi: stsb+rqe`."""
        return f"{self.encoder_label}: {'+'.join(self.sources) or 'no sources'}"


_SHORT_NAMES = {
    "google/bert_uncased_L-2_H-128_A-2": "bert-tiny",
    "sentence-transformers/all-MiniLM-L6-v2": "minilm",
    "sentence-transformers/all-mpnet-base-v2": "mpnet",
    "intfloat/e5-small-v2": "e5-small",
    "cross-encoder/ms-marco-MiniLM-L6-v2": "marco-minilm",
}


def checkpoint_name(name: str, revision: str | None) -> str:
    return f"{name}@{revision}" if revision else name


def _short_name(encoder: str) -> str:
    name, revision = split_revision(encoder)
    short = _SHORT_NAMES.get(name) or name.replace("\\", "/").rstrip("/").rsplit("/")[-1]
    return f"{short}-{revision[:7]}".lower() if revision else short.lower()


def split_revision(checkpoint: str) -> tuple[str, str | None]:
    """Split `name@revision`. A folder's path may hold an `@` of its own, and is left whole."""
    found = re.fullmatch(r"(\w[\w.-]*(?:/[\w.-]+)?)@(\S+)", checkpoint)
    return (found[1], found[2]) if found else (checkpoint, None)
