"""The part of a network that all heads share: texts in, feature vectors out."""

import copy
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import nn

from taskpick.spaces.errors import InputError
from taskpick.spaces.examples import Texts
from taskpick.spaces.recipe import Mode
from taskpick.trainers.encoders.architectures import ARCHITECTURES, Architecture
from taskpick.trainers.encoders.files import POOLING_FILE, read_settings
from taskpick.trainers.encoders.loading import Vocabulary, load_tokenizer, load_transformer
from taskpick.trainers.encoders.network import Network, Pooling
from taskpick.trainers.encoders.tokens import Reading, Row, tokenize


class Body(Network):
    """One encoder in one mode. The training loop sees it only through its public methods."""

    def __init__(self, folder: Path, mode: Mode, vocabulary: Vocabulary | None = None) -> None:
        super().__init__()
        self.pooler: nn.Module | None = None
        self.word_summary: nn.Module | None = None
        self.mode = mode
        self.vocabulary = vocabulary or Vocabulary(load_tokenizer(folder))
        self.transformer = load_transformer(folder)
        config = self.transformer.config
        if len(self.vocabulary.stock) > config.vocab_size:
            raise InputError(
                f"Encoder {folder}: the tokenizer has {len(self.vocabulary.stock)} tokens and the "
                f"model {config.vocab_size}. Use the tokenizer that the model was trained with."
            )
        self.width: int = config.hidden_size
        self.architecture = ARCHITECTURES.get(config.model_type, Architecture())
        self.fast_layers = self.architecture.layers(self.transformer)
        self.pooling = _sentence_pooling(folder) if mode == "bi" else self._summary_token()
        self.summary = self._summary_layer() if mode == "cross" else None
        self.dropout = nn.Dropout(getattr(config, "hidden_dropout_prob", 0.1))
        self.reads_types = (
            "token_type_ids" in self.vocabulary.stock.model_input_names
            and getattr(config, "type_vocab_size", 2) > 1
        )
        self.checkpointing = False
        self.eval()

    @property
    def parts(self) -> Sequence["Body"]:
        """The bodies that each hold one transformer."""
        return (self,)

    def added_layers(self) -> dict[str, nn.Module]:
        """The weights that are in no transformer."""
        return {} if self.summary is None else {"summary": self.summary}

    def tokenize(self, texts: Sequence[Texts], reading: Reading, max_length: int) -> list[Row]:
        return tokenize(self.vocabulary.backend, texts, reading, max_length)

    def _summary_token(self) -> Pooling:
        ids, summary_id = (
            self.vocabulary.stock("a")["input_ids"],
            self.vocabulary.stock.cls_token_id,
        )
        return "first" if ids[0] == summary_id else "last" if ids[-1] == summary_id else "mean"

    def _summary_layer(self) -> nn.Linear:
        """The encoder's pooler, or else a layer that is the same for every seed."""
        pooler = getattr(getattr(self.transformer, "pooler", None), "dense", None)
        if isinstance(pooler, nn.Linear):
            return copy.deepcopy(pooler)
        layer: nn.Linear = nn.utils.skip_init(nn.Linear, self.width, self.width)
        nn.init.normal_(layer.weight, std=0.02, generator=torch.Generator().manual_seed(0))
        nn.init.zeros_(layer.bias)
        return layer


def _sentence_pooling(folder: Path) -> Pooling:
    """As the encoder was trained, if it is a sentence-transformers model; else the mean."""
    settings = read_settings(folder / POOLING_FILE)
    if settings.get("pooling_mode_cls_token") or settings.get("pooling_mode") == "cls":
        return "first"
    if settings.get("pooling_mode_lasttoken") or settings.get("pooling_mode") == "lasttoken":
        return "last"
    return "mean"
