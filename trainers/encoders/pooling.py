"""Pools token states into one vector as a sentence-transformers model does."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from torch import Tensor, nn

from taskpick.spaces.errors import InputError
from taskpick.trainers.encoders.loading import loading, make_contiguous
from taskpick.trainers.encoders.settings import Module, SentenceSettings, read_settings

Simple = Literal["first", "last", "mean"]

SIMPLE_FLAGS: dict[Simple, str] = {
    "first": "pooling_mode_cls_token",
    "mean": "pooling_mode_mean_tokens",
    "last": "pooling_mode_lasttoken",
}
_SIMPLE_NAMES: dict[str, Simple] = {"cls": "first", "mean": "mean", "lasttoken": "last"}


class Pooler(nn.Module):
    """Runs sentence-transformers' own modules: its pooling, then any layers on the vector."""

    def __init__(
        self, folder: Path, settings: SentenceSettings, width: int, prompt_tokens: int
    ) -> None:
        """`prompt_tokens` counts the tokens before the text, which some poolings leave out."""
        # Imported here because it takes seconds, and most models need only a simple pooling.
        from sentence_transformers.sentence_transformer import modules

        super().__init__()
        with loading(folder):
            self.steps = nn.ModuleList(
                getattr(modules, step.type).load(
                    str(folder), subfolder=step.path, local_files_only=True
                )
                for step in _steps(settings)
            )
        make_contiguous(self.float())
        self.prompt_tokens, self.dimensions = prompt_tokens, settings.dimensions
        pooling: Any = self.steps[0]
        if pooling.embedding_dimension != width:
            raise InputError(
                f"Encoder {folder}: its pooling expects {pooling.embedding_dimension} numbers a "
                f"token, and its transformer gives {width}. Copy the model again."
            )
        sized: list[Any] = [s for s in self.steps if hasattr(s, "get_embedding_dimension")]
        whole: int = sized[-1].get_embedding_dimension()
        self.width = min(whole, self.dimensions or whole)

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        """(texts, tokens, transformer's width), (texts, tokens) -> (texts, `width`)."""
        features = {
            "token_embeddings": states.float(),
            "attention_mask": mask.long(),
            "prompt_length": self.prompt_tokens,
        }
        for step in self.steps:
            features = step(features)
        vectors: Any = features["sentence_embedding"]
        cut: Tensor = vectors[:, : self.width]
        return cut

    def saved_steps(self) -> Iterator[tuple[str, dict[str, bytes]]]:
        """Yield each step's class name and its files, as sentence-transformers saves them."""
        step: Any
        for step in self.steps:
            with tempfile.TemporaryDirectory() as folder:
                step.save(folder)
                yield type(step).__name__, {p.name: p.read_bytes() for p in Path(folder).iterdir()}


def simple_pooling(
    folder: Path, settings: SentenceSettings, prompt: str, default: Simple
) -> Simple | None:
    """Name the pooling if the network can do it alone, or return `None` if it needs a `Pooler`."""
    steps = _steps(settings)
    if not steps:
        return default
    stored = read_settings(folder / steps[0].path / "config.json")
    if len(steps) > 1 or settings.dimensions or (prompt and not stored.get("include_prompt", True)):
        return None
    if "pooling_mode" in stored:
        return _SIMPLE_NAMES.get(str(stored["pooling_mode"]))
    flags = [key for key, on in stored.items() if key.startswith("pooling_mode_") and on]
    return next((name for name, flag in SIMPLE_FLAGS.items() if flags == [flag]), None)


def _steps(settings: SentenceSettings) -> Sequence[Module]:
    """Leave out a final `Normalize`: a cosine ignores it, and a linear head learns faster so."""
    steps = settings.modules
    return steps[:-1] if steps and steps[-1].type == "Normalize" else steps
