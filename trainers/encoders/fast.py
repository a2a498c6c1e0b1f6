"""The fast path: a stock model's arithmetic, done on real tokens only."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from taskpick.trainers.encoders.architectures import Architecture, Layer
from taskpick.trainers.encoders.attention import (
    ATTENTION_ON,
    BLOCK_TOKENS,
    BlockAttention,
    PaddedAttention,
    attend_from_first,
)
from taskpick.trainers.encoders.batch import Batch
from taskpick.trainers.encoders.devices import send
from taskpick.trainers.encoders.dropout import drop, drop_and_add, rate_of


def run_fast(
    model: Any,
    architecture: Architecture,
    layers: Sequence[Layer],
    batch: Batch,
    *,
    first_only: bool,
    checkpointing: bool,
) -> Tensor:
    """The last states: (tokens, width), or (sequences, width) for the first tokens only."""
    heads = model.config.num_attention_heads
    bias = None
    if architecture.position_bias:
        bias = architecture.position_bias(model, max(batch.longest, BLOCK_TOKENS))
    attention = ATTENTION_ON.get(batch.device.type, PaddedAttention)(batch, heads, bias)
    run_layer = partial(checkpoint, _layer, use_reentrant=False) if checkpointing else _layer
    states = _embed(model.embeddings, architecture, batch)
    for layer in layers[:-1] if first_only else layers:
        states = run_layer(layer, attention, states)
    if not first_only:
        return states
    first = batch.pick(states, batch.starts)
    mixed = attend_from_first(layers[-1], first, states, batch, heads, bias)
    return _after_attention(layers[-1], first, mixed)


def _embed(embeddings: Any, architecture: Architecture, batch: Batch) -> Tensor:
    positions = batch.positions
    if architecture.positions_follow_padding:
        # As in the stock model, a padding token that is written out in a text takes no position.
        counted = batch.ids != embeddings.padding_idx
        so_far = np.cumsum(counted)
        before = (so_far - counted)[batch.starts][batch.owners]
        positions = (so_far - before) * counted + embeddings.padding_idx
    ids, types, places = send(np.stack([batch.ids, batch.types, positions]), batch.device)
    states = embeddings.word_embeddings(ids)
    if hasattr(embeddings, "token_type_embeddings"):
        states = states + embeddings.token_type_embeddings(types)
    states = embeddings.LayerNorm(states + embeddings.position_embeddings(places))
    return drop(states, rate_of(embeddings.dropout))


def _layer(layer: Layer, attention: BlockAttention | PaddedAttention, states: Tensor) -> Tensor:
    rate = rate_of(layer.attention_dropout)
    mixed = attention(layer.query(states), layer.key(states), layer.value(states), rate)
    return _after_attention(layer, states, mixed)


def _after_attention(layer: Layer, states: Tensor, mixed: Tensor) -> Tensor:
    states = layer.mix_norm(drop_and_add(layer.mix(mixed), rate_of(layer.mix_dropout), states))
    change = layer.narrow(layer.activation(layer.widen(states)))
    result: Tensor = layer.narrow_norm(drop_and_add(change, rate_of(layer.narrow_dropout), states))
    return result
