"""One point of the search space."""

from typing import Literal

from pydantic import Field

from taskpick.spaces.spec.section import Section
from taskpick.spaces.spec.training import Training

Mode = Literal["cross", "bi"]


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

    @property
    def encoder_label(self) -> str:
        return encoder_label(self.encoder, self.mode)

    @property
    def label(self) -> str:
        """As leaderboards show it: `minilm-bi: stsb+rqe`."""
        return f"{self.encoder_label}: {'+'.join(self.sources) or 'no sources'}"


_SHORT_NAMES = {
    "google/bert_uncased_L-2_H-128_A-2": "bert-tiny",
    "sentence-transformers/all-MiniLM-L6-v2": "minilm",
    "sentence-transformers/all-mpnet-base-v2": "mpnet",
}


def encoder_label(encoder: str, mode: Mode) -> str:
    short = _SHORT_NAMES.get(encoder) or encoder.replace("\\", "/").rstrip("/").rsplit("/")[-1]
    return f"{short.lower()}-{mode}"
