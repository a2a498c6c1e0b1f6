"""Runs a BERT-like model's own layers with less work than its stock forward pass does."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from taskpick.trainers.encoders.architectures import Architecture, Layer
from taskpick.trainers.encoders.batch import Batch, pick
from taskpick.trainers.encoders.fast.attention import Attention, attend_from_first
from taskpick.trainers.encoders.fast.dropout import drop, drop_and_add, rate_of
from taskpick.trainers.hardware.devices import project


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
    attention = Attention(batch, heads, bias)
    run_layer = partial(checkpoint, _layer, use_reentrant=False) if checkpointing else _layer
    states = _embed(model.embeddings, architecture, batch)
    for layer in layers[:-1] if first_only else layers:
        states = run_layer(layer, attention, states)
    if not first_only:
        return states
    first = pick(states, batch.starts)
    mixed = attend_from_first(layers[-1], first, states, batch, heads, bias)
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


def _layer(layer: Layer, attention: Attention, states: Tensor) -> Tensor:
    query, key, value = (project(each, states) for each in (layer.query, layer.key, layer.value))
    mixed = attention(query, key, value, rate_of(layer.attention_dropout))
    return _after_attention(layer, states, mixed)


def _after_attention(layer: Layer, states: Tensor, mixed: Tensor) -> Tensor:
    change = project(layer.mix, mixed)
    states = layer.mix_norm(drop_and_add(change, rate_of(layer.mix_dropout), states))
    change = project(layer.narrow, layer.activation(project(layer.widen, states)))
    result: Tensor = layer.narrow_norm(drop_and_add(change, rate_of(layer.narrow_dropout), states))
    return result
