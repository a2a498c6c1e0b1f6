"""The part of a network that all heads share: texts in, feature vectors out."""

import copy
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from taskpick.spaces.errors import InputError
from taskpick.spaces.examples import Texts
from taskpick.spaces.recipe import Mode
from taskpick.trainers.encoders.architectures import ARCHITECTURES, Architecture
from taskpick.trainers.encoders.batch import Batch
from taskpick.trainers.encoders.devices import send
from taskpick.trainers.encoders.dropout import drop, rate_of
from taskpick.trainers.encoders.fast import run_fast
from taskpick.trainers.encoders.files import POOLING_FILE, read_settings
from taskpick.trainers.encoders.loading import Vocabulary, load_tokenizer, load_transformer
from taskpick.trainers.encoders.tokens import Reading, Row, tokenize
from taskpick.trainers.encoders.used_rows import only_used_rows

Pooling = Literal["first", "last", "mean"]


class Body(nn.Module):
    """One encoder in one mode. The training loop sees it only through its public methods."""

    def __init__(self, folder: Path, mode: Mode, vocabulary: Vocabulary | None = None) -> None:
        super().__init__()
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
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def parts(self) -> Sequence["Body"]:
        """The bodies that each hold one transformer."""
        return (self,)

    def added_layers(self) -> dict[str, nn.Module]:
        """The weights that are in no transformer."""
        return {} if self.summary is None else {"summary": self.summary}

    def tokenize(self, texts: Sequence[Texts], reading: Reading, max_length: int) -> list[Row]:
        return tokenize(self.vocabulary.backend, texts, reading, max_length)

    def training_on(self, rows: Iterable[Row], decay: float) -> AbstractContextManager[None]:
        return only_used_rows(self.transformer, rows, decay)

    def set_checkpointing(self, on: bool) -> None:
        self.checkpointing = on
        if self.fast_layers or not self.transformer.supports_gradient_checkpointing:
            return
        if on:
            self.transformer.activation_checkpointing_enable()
        elif self.transformer.is_activation_checkpointing:
            self.transformer.activation_checkpointing_disable()

    def forward(self, rows: Sequence[Row]) -> Tensor:
        """(rows, sequences in a row, width); for the `words` reading (words, 1, width)."""
        batch = Batch([sequence for row in rows for sequence in row.sequences], self.device)
        if not self.reads_types:
            batch.types[:] = 0
        if rows[0].words is not None:
            starts = np.cumsum([0, *(row.tokens for row in rows[:-1])])
            words = np.concatenate([start + r.words for start, r in zip(starts, rows, strict=True)])
            return drop(batch.pick(self._states(batch), words), rate_of(self.dropout))[:, None]
        vectors = self._pooled(batch)
        if self.summary is not None:
            vectors = self.architecture.summary_activation(self.summary(vectors))
            vectors = drop(vectors, rate_of(self.dropout))
        return vectors.view(len(rows), -1, self.width)

    def _pooled(self, batch: Batch) -> Tensor:
        if self.pooling == "first":
            return self._states(batch, first_only=True)
        if self.pooling == "last":
            return batch.pick(self._states(batch), batch.starts + batch.lengths - 1)
        return batch.mean(self._states(batch))

    def _states(self, batch: Batch, first_only: bool = False) -> Tensor:
        if self.fast_layers:
            return run_fast(
                self.transformer,
                self.architecture,
                self.fast_layers,
                batch,
                first_only=first_only,
                checkpointing=self.checkpointing and self.training,
            )
        padded = np.zeros((3, *batch.real.shape), dtype=np.int64)
        padded[0] = self.vocabulary.stock.pad_token_id or 0
        padded[:, batch.real] = batch.ids, batch.types, np.ones_like(batch.ids)
        ids, types, mask = send(padded, batch.device)
        extra = {"token_type_ids": types} if self.reads_types else {}
        states: Tensor = self.transformer(input_ids=ids, attention_mask=mask, **extra)[0]
        return states[:, 0] if first_only else batch.unpad(states)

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
