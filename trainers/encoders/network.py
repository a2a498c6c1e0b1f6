"""Runs an encoder: token ids go in, and feature vectors come out.

The fast path, `run_fast`, runs a BERT-like model's own layers with less work than its stock forward
pass does.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad, scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint

from taskpick.trainers.encoders.architectures import Architecture, Layer
from taskpick.trainers.encoders.batch import (
    Batch,
    collate_packed,
    collate_padded,
    passages_of,
    pick,
)
from taskpick.trainers.encoders.loading import PoolingName, Vocabulary
from taskpick.trainers.encoders.tokens import PART_TOKENS, Row, in_parts
from taskpick.trainers.hardware.devices import fast_products

_CPU_TOKENS = 1024  # Enough for matrix products at full rate, and the activations stay in cache.
_GPU_TOKENS = 16_384
_SHORTEST_RUN = 1 << 20


class Network(nn.Module):
    """The forward pass. `Body` sets these attributes from an encoder's files."""

    transformer: Any
    vocabulary: Vocabulary
    architecture: Architecture
    fast_layers: Sequence[Layer] | None
    width: int
    pooling: PoolingName
    pooler: nn.Module | None
    """Takes the place of `pooling`: (states, mask) -> (sequences, width)."""
    summary: nn.Module | None
    word_summary: nn.Module | None
    dropout: nn.Dropout
    reads_types: bool
    checkpointing: bool

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def set_checkpointing(self, on: bool) -> None:
        self.checkpointing = on
        if self.fast_layers or not self.transformer.supports_gradient_checkpointing:
            return
        if on:
            self.transformer.activation_checkpointing_enable()
        elif self.transformer.is_activation_checkpointing:
            self.transformer.activation_checkpointing_disable()

    @property
    def pad_id(self) -> int:
        if self.fast_layers and self.architecture.positions_follow_padding:
            return int(self.transformer.embeddings.padding_idx)
        return self.vocabulary.stock.pad_token_id or 0

    def by_part(self, rows: Sequence[Row]) -> Sequence[Sequence[Row]]:
        """Return the rows as each of the network's transformers reads them."""
        return (rows,)

    def forward(self, rows: Sequence[Row]) -> Tensor:
        """Collate and encode, in memory that does not grow with the length of a text."""
        if all(row.tokens <= PART_TOKENS for row in rows if row.is_long):
            return self.encode(self.collate(rows))
        pieces = [piece for row in rows for piece in row.passages_alone()]
        parts = in_parts(pieces, PART_TOKENS)
        vectors = torch.cat([self._encode_forgetting(pieces[part]) for part in parts])
        if passages := passages_of(rows, self.device):
            return passages.pool(vectors[:, 0], len(rows)).view(len(rows), -1, self.width)
        return vectors

    def _encode_forgetting(self, rows: Sequence[Row]) -> Tensor:
        """Keep no activations. A backward pass computes them again."""
        if not torch.is_grad_enabled():
            return self.encode(self.collate(rows))
        # This tensor tells torch the device whose dropout must be drawn again alike.
        marker = torch.empty(0, device=self.device)
        vectors: Tensor = checkpoint(
            lambda _: self.encode(self.collate(rows)), marker, use_reentrant=False
        )
        return vectors

    def collate(self, rows: Sequence[Row]) -> Sequence[Batch]:
        """Make a batch for each transformer, in the layout that suits the device."""
        device = self.device
        if self.fast_layers and device.type == "cpu":
            after = self.pad_id if self.architecture.positions_follow_padding else None
            batch = collate_packed(rows, after)
        else:
            batch = collate_padded(rows, self.pad_id, device)
        return (batch._replace(passages=passages_of(rows, device)),)

    def encode(self, batches: Sequence[Batch]) -> Tensor:
        """Return (rows, sequences in a row, width); for the `words` reading (words, 1, width).

        It takes only tensors and reads none back, so that a CUDA graph can record it.
        """
        (batch,) = batches
        first_only = batch.words is None and self.pooler is None and self.pooling == "first"
        return self.summarise(self._states(batch, first_only), batch, first_only=first_only)

    def layer_states(self, batch: Batch) -> list[Tensor]:
        """Return the (cells, width) states below each layer and after the last, without packing."""
        layers = self._stock_forward(batch, output_hidden_states=True).hidden_states
        return [states.flatten(0, 1) for states in layers]

    def summarise(self, states: Tensor, batch: Batch, *, first_only: bool = False) -> Tensor:
        """Turn the last states, of all cells or only the first tokens, into `encode`'s result."""
        if batch.words is not None:
            vectors = pick(states, batch.words)
            if self.word_summary is not None:
                vectors = self.word_summary(vectors)
            return drop(vectors, rate_of(self.dropout))[:, None]
        vectors = states if first_only else self._pooled(states, batch)
        if self.summary is not None:
            vectors = self.architecture.summary_activation(self.summary(vectors))
            vectors = drop(vectors, rate_of(self.dropout))
        if batch.passages is not None:
            vectors = batch.passages.pool(vectors, batch.rows)
        return vectors.view(batch.rows, -1, self.width)

    def _pooled(self, states: Tensor, batch: Batch) -> Tensor:
        mask = batch.mask
        if self.pooler is not None:
            pooled: Tensor = self.pooler(batch.by_sequence(states.float()), mask)
            return pooled
        if self.pooling == "first":
            return pick(states, batch.starts)
        if self.pooling == "last":
            return pick(states, batch.starts + mask.sum(1) - 1)
        shares = mask / mask.sum(1, keepdim=True)
        with torch.autocast("cuda" if states.is_cuda else "cpu", enabled=False):
            return (shares[:, None] @ batch.by_sequence(states.float()))[:, 0]

    def _states(self, batch: Batch, first_only: bool = False) -> Tensor:
        """Return the last states: (cells, width), or (sequences, width) for the first tokens."""
        if self.fast_layers:
            return run_fast(
                self.transformer,
                self.architecture,
                self.fast_layers,
                batch if self.reads_types else batch._replace(types=torch.zeros_like(batch.types)),
                first_only=first_only,
                checkpointing=self.checkpointing and self.training,
            )
        states: Tensor = self._stock_forward(batch)[0]
        return states[:, 0] if first_only else states.flatten(0, 1)

    def _stock_forward(self, batch: Batch, **options: Any) -> Any:
        if self.reads_types:
            options["token_type_ids"] = batch.types
        return self.transformer(input_ids=batch.ids, attention_mask=batch.mask.long(), **options)


class Reader(Protocol):
    """A body, or a frozen model."""

    @property
    def device(self) -> torch.device: ...

    def eval(self) -> object: ...

    def __call__(self, rows: Sequence[Row]) -> Tensor: ...


@torch.no_grad()
@fast_products()
def infer(
    body: Reader,
    rows: Sequence[Row],
    finish: Callable[[Tensor], Tensor] = lambda features: features,
) -> Tensor:
    """Return `finish` of the features, in the order of `rows`, which must not be empty.

    Scoring is in float32, so that a model scores on a GPU what it will predict on a CPU.
    """
    body.eval()
    if rows[0].words is not None:
        # The features of all the words of a very long text would be large.
        rows = [
            piece
            for row in rows
            for piece in (row.passages_alone() if row.tokens > PART_TOKENS else [row])
        ]
    tokens = np.array([row.tokens for row in rows])
    order = np.argsort(-tokens, kind="stable")
    budget = _CPU_TOKENS if body.device.type == "cpu" else _GPU_TOKENS
    results, done = [], 0
    while done < len(rows):
        chosen = order[done : done + max(1, budget // tokens[order[done]])]
        try:
            results.append(finish(body([rows[i] for i in chosen])))
            done += len(chosen)
        except torch.OutOfMemoryError:
            if len(chosen) == 1:
                raise
            budget = tokens[chosen].sum() // 2
    # A row has one result, or one for each word.
    counts = np.array([1 if row.words is None else len(row.words) for row in rows])
    owners = np.repeat(order, counts[order])
    return torch.cat(results)[torch.from_numpy(np.argsort(owners, kind="stable"))]


PositionBias = Callable[[int], Tensor] | None
"""length -> (heads, length, length), added to attention scores."""


class _Attention:
    """Attends within each block of a batch. One object serves all the layers.

    Queries, keys and values are (cells, width).
    """

    def __init__(self, batch: Batch, heads: int, position_bias: PositionBias) -> None:
        self.shape = (*batch.ids.shape, heads, -1)
        self.packed = batch.packing is not None
        self.bias = (batch.packing.bias if batch.packing else _padding_bias(batch.mask))[:, None]
        if position_bias:
            self.bias = self.bias + position_bias(batch.ids.shape[1])

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, rate: float) -> Tensor:
        q, k, v = (x.view(self.shape).transpose(1, 2) for x in (query, key, value))
        bias = self.bias.to(q.dtype)
        if self.packed and (rate or q.dtype != torch.float32):  # A CPU's fused kernel is slow here.
            scores = torch.add(bias, q @ k.mT, alpha=q.shape[3] ** -0.5)
            mixed = drop(scores.softmax(-1), rate) @ v
        else:
            mixed = scaled_dot_product_attention(q, k, v, bias, dropout_p=rate)
        return mixed.transpose(1, 2).reshape(query.shape)


def run_fast(
    model: Any,
    architecture: Architecture,
    layers: Sequence[Layer],
    batch: Batch,
    *,
    first_only: bool,
    checkpointing: bool,
) -> Tensor:
    """Return the last states: (cells, width), or (sequences, width) for the first tokens only."""
    heads = model.config.num_attention_heads
    bias = architecture.position_bias and partial(architecture.position_bias, model)
    attention = _Attention(batch, heads, bias)
    run_layer = partial(checkpoint, _layer, use_reentrant=False) if checkpointing else _layer
    states = _embed(model.embeddings, architecture, batch)
    for layer in layers[:-1] if first_only else layers:
        states = run_layer(layer, attention, states)
    if not first_only:
        return states
    first = pick(states, batch.starts)
    mixed = _attend_from_first(layers[-1], first, states, batch, heads, bias)
    return _after_attention(layers[-1], first, mixed)


def _embed(embeddings: Any, architecture: Architecture, batch: Batch) -> Tensor:
    if batch.packing:
        places = batch.packing.positions
    elif architecture.positions_follow_padding:
        counted = batch.ids != embeddings.padding_idx
        places = counted.cumsum(1) * counted + embeddings.padding_idx
    else:
        places = batch.mask.cumsum(1) - 1
    states = embeddings.word_embeddings(batch.ids.flatten())
    if hasattr(embeddings, "token_type_embeddings"):
        states = states + embeddings.token_type_embeddings(batch.types.flatten())
    states = embeddings.LayerNorm(states + embeddings.position_embeddings(places.flatten()))
    if states.is_cpu and torch.is_autocast_enabled("cpu"):
        # Once for all layers: a CPU would spend a tenth of a step converting back and forth.
        states = states.to(torch.get_autocast_dtype("cpu"))
    return drop(states, rate_of(embeddings.dropout))


def _layer(layer: Layer, attention: _Attention, states: Tensor) -> Tensor:
    query, key, value = layer.query(states), layer.key(states), layer.value(states)
    mixed = attention(query, key, value, rate_of(layer.attention_dropout))
    return _after_attention(layer, states, mixed)


def _after_attention(layer: Layer, states: Tensor, mixed: Tensor) -> Tensor:
    change = layer.mix(mixed)
    states = layer.mix_norm(_drop_and_add(change, rate_of(layer.mix_dropout), states))
    change = layer.narrow(layer.activation(layer.widen(states)))
    result: Tensor = layer.narrow_norm(_drop_and_add(change, rate_of(layer.narrow_dropout), states))
    return result


def _attend_from_first(
    layer: Layer,
    first: Tensor,
    states: Tensor,
    batch: Batch,
    heads: int,
    position_bias: PositionBias,
) -> Tensor:
    """Attend from each sequence's first token alone, giving (sequences, width).

    With one query, no key or value need be formed: q.(Kx) is (K'q).x, and the weighted sum of Vx
    is V times the weighted sum of x. The key's bias adds the same to every score, so it drops out.
    """
    width = states.shape[1]
    query = layer.query(first).unflatten(1, (heads, -1)).transpose(0, 1)
    probes = torch.bmm(query, layer.key.weight.view(heads, -1, width)).transpose(0, 1)
    if batch.packing:
        padded = pick(states, batch.packing.cells)
        bias = _padding_bias(pad(batch.mask, (0, padded.shape[1] - batch.mask.shape[1])))
    else:
        padded, bias = states.unflatten(0, batch.mask.shape), _padding_bias(batch.mask)
    if position_bias:
        bias = bias + position_bias(padded.shape[1])[:, 0]
    scores = torch.baddbmm(bias, probes, padded.mT, alpha=query.shape[2] ** -0.5)
    weights = drop(scores.softmax(-1), rate_of(layer.attention_dropout))
    means = torch.bmm(weights, padded).transpose(0, 1)
    mixed = torch.bmm(means, layer.value.weight.view(heads, -1, width).mT).transpose(0, 1)
    return (mixed + weights.sum(2, keepdim=True) * layer.value.bias.view(heads, -1)).flatten(1)


def _padding_bias(mask: Tensor) -> Tensor:
    """Make the additive mask that hides padding: (sequences, 1, longest)."""
    hidden = torch.full(mask.shape, -torch.inf, device=mask.device)
    return hidden.masked_fill_(mask, 0)[:, None]


def rate_of(dropout: nn.Dropout | None) -> float:
    return dropout.p if dropout is not None and dropout.training else 0.0


def drop(values: Tensor, rate: float) -> Tensor:
    if not rate:
        return values
    if values.is_cpu:
        return values * _dropout_mask(values, rate)
    return nn.functional.dropout(values, rate)


def _drop_and_add(values: Tensor, rate: float, residual: Tensor) -> Tensor:
    if rate and values.is_cpu:
        return torch.addcmul(residual, values, _dropout_mask(values, rate))
    return residual + drop(values, rate)


def _dropout_mask(like: Tensor, rate: float) -> Tensor:
    """Take a window, at a random offset, on one long run of draws that is made once.

    Drawing a new mask takes a CPU longer than some of the layers that it follows.
    """
    size = like.numel()
    run = _draws(rate, max(_SHORTEST_RUN, 2 << size.bit_length()), like.dtype)
    # torch's generator picks the offset, so seeding and checkpointing work as they always do.
    offset = int(torch.randint(len(run) - size, ()))
    return run[offset : offset + size].view(like.shape)


@lru_cache(maxsize=8)
def _draws(rate: float, size: int, dtype: torch.dtype) -> Tensor:
    kept = np.random.default_rng(0).random(size, dtype=np.float32) >= rate
    return torch.from_numpy(kept * np.float32(1 / (1 - rate))).to(dtype)
