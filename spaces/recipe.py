"""One point of the search space."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from taskpick.spaces.spec.section import Section
from taskpick.spaces.spec.training import Training

Mode = Literal["cross", "bi"]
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

    @property
    def encoder_names(self) -> tuple[str, ...]:
        return (self.encoder, *self.fuse)

    @property
    def encoder_label(self) -> str:
        return encoder_label(self.encoder, self.mode, self.fuse, self.fusion)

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


def encoder_label(
    encoder: str, mode: Mode, fuse: Sequence[str] = (), fusion: Fusion = "concat"
) -> str:
    """`minilm-bi`, or for fused encoders `bert-tiny+minilm-concat-cross`."""
    names = "+".join(map(_short_name, (encoder, *fuse)))
    return f"{names}-{fusion}-{mode}" if fuse else f"{names}-{mode}"


def _short_name(encoder: str) -> str:
    short = _SHORT_NAMES.get(encoder) or encoder.replace("\\", "/").rstrip("/").rsplit("/")[-1]
    return short.lower()
