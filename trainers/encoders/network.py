"""Runs an encoder: token ids go in, and feature vectors come out."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from taskpick.trainers.encoders.architectures import Architecture, Layer
from taskpick.trainers.encoders.batch import Batch
from taskpick.trainers.encoders.devices import send
from taskpick.trainers.encoders.dropout import drop, rate_of
from taskpick.trainers.encoders.fast import run_fast
from taskpick.trainers.encoders.loading import Vocabulary
from taskpick.trainers.encoders.tokens import Row
from taskpick.trainers.encoders.used_rows import only_used_rows

Pooling = Literal["first", "last", "mean"]


class Network(nn.Module):
    """The forward pass. `Body` sets these attributes from an encoder's files."""

    transformer: Any
    vocabulary: Vocabulary
    architecture: Architecture
    fast_layers: Sequence[Layer] | None
    width: int
    pooling: Pooling
    summary: nn.Linear | None
    dropout: nn.Dropout
    reads_types: bool
    checkpointing: bool

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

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
