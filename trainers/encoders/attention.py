"""Self-attention without padded layers. Queries, keys and values are (cells, width).

Each way of attending lays the batch's tokens out in cells as suits it.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from taskpick.trainers.encoders.architectures import Layer
from taskpick.trainers.encoders.batch import Batch, hiding
from taskpick.trainers.encoders.blocks import pack, round_up
from taskpick.trainers.encoders.devices import send
from taskpick.trainers.encoders.dropout import drop, rate_of

PositionBias = Callable[[int], Tensor] | None
"""length -> (heads, length, length), added to attention scores."""


class BlockAttention:
    """For a CPU. Sequences share masked blocks, with a few cells to spare that nothing reads."""

    def __init__(self, batch: Batch, heads: int, position_bias: PositionBias) -> None:
        blocks = pack(batch.lengths.tolist())
        self.shape = (blocks.cells // blocks.size, blocks.size, heads, -1)
        self.layout = batch.moved(np.array(blocks.starts), round_up(batch.longest))
        self._cells = self.layout.starts[batch.owners] + batch.positions
        self.tokens = np.zeros(blocks.cells, dtype=np.intp)
        """Each cell's token."""
        self.tokens[self._cells] = np.arange(len(self._cells))
        owners = np.full(self.shape[:2], -1, dtype=np.int16)
        owners.flat[self._cells] = batch.owners
        self.bias = send(hiding(owners[:, :, None] == owners[:, None]), batch.device)[:, None]
        if position_bias:
            self.bias = self.bias + position_bias(blocks.size)

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, rate: float) -> Tensor:
        q, k, v = (x.view(self.shape).transpose(1, 2) for x in (query, key, value))
        if rate or q.dtype != torch.float32:  # The fused kernel is slow for these.
            scores = torch.add(self.bias.to(q.dtype), q @ k.mT, alpha=q.shape[3] ** -0.5)
            mixed = drop(scores.softmax(-1), rate) @ v
        else:
            mixed = scaled_dot_product_attention(q, k, v, self.bias)
        return mixed.transpose(1, 2).reshape(query.shape)

    def in_order(self, states: Tensor) -> Tensor:
        """(cells, width) -> (tokens, width)."""
        return self.layout.pick(states, self._cells)


class PaddedAttention:
    """For a GPU, where one fused kernel on a padded batch is best. A cell is a token."""

    def __init__(self, batch: Batch, heads: int, position_bias: PositionBias) -> None:
        self.layout, self.heads = batch, heads
        self.tokens = np.arange(len(batch.ids))
        self.bias = batch.padding_bias[:, None]
        if position_bias:
            self.bias = self.bias + position_bias(batch.longest)

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, rate: float) -> Tensor:
        q, k, v = (
            self.layout.pad(x).unflatten(2, (self.heads, -1)).transpose(1, 2)
            for x in (query, key, value)
        )
        mixed = scaled_dot_product_attention(q, k, v, self.bias.to(q.dtype), dropout_p=rate)
        return self.layout.unpad(mixed.transpose(1, 2).flatten(2))

    def in_order(self, states: Tensor) -> Tensor:
        return states


def attend_from_first(
    layer: Layer,
    first: Tensor,
    states: Tensor,
    batch: Batch,
    heads: int,
    position_bias: PositionBias,
) -> Tensor:
    """Attention for each sequence's first token alone: (sequences, width).

    With one query, no key or value need be formed: q.(Kx) is (K'q).x, and the weighted sum of Vx
    is V times the weighted sum of x. The key's bias adds the same to every score, so it drops out.
    """
    width = states.shape[1]
    query = layer.query(first).unflatten(1, (heads, -1)).transpose(0, 1)
    probes = torch.bmm(query, layer.key.weight.view(heads, -1, width)).transpose(0, 1)
    bias = batch.padding_bias
    if position_bias:
        bias = bias + position_bias(batch.longest)[:, 0]
    padded = batch.pad(states)
    scores = torch.baddbmm(bias, probes, padded.mT, alpha=query.shape[2] ** -0.5)
    weights = drop(scores.softmax(-1), rate_of(layer.attention_dropout))
    means = torch.bmm(weights, padded).transpose(0, 1)
    mixed = torch.bmm(means, layer.value.weight.view(heads, -1, width).mT).transpose(0, 1)
    return (mixed + weights.sum(2, keepdim=True) * layer.value.bias.view(heads, -1)).flatten(1)


ATTENTION_ON: dict[str, type[BlockAttention | PaddedAttention]] = {"cpu": BlockAttention}
"""By device type; any other pads."""
