"""Computes the fast path's self-attention. Queries, keys and values are (cells, width)."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from taskpick.trainers.encoders.architectures import Layer
from taskpick.trainers.encoders.batch import Batch, pick
from taskpick.trainers.encoders.fast.dropout import drop, rate_of

PositionBias = Callable[[int], Tensor] | None
"""length -> (heads, length, length), added to attention scores."""


class Attention:
    """Attends within each block of a batch. One object serves all the layers."""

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


def attend_from_first(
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
