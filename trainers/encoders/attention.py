"""Self-attention over sequences laid end to end. Queries, keys and values are (tokens, width)."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from taskpick.trainers.encoders.architectures import Layer
from taskpick.trainers.encoders.batch import Batch, hiding
from taskpick.trainers.encoders.devices import send
from taskpick.trainers.encoders.dropout import drop, rate_of

BLOCK_TOKENS = 64
"""Larger blocks waste arithmetic between sequences; smaller ones cost more calls."""


class BlockAttention:
    """For a CPU. Neighbouring short sequences share a masked block, and nothing is padded."""

    def __init__(self, batch: Batch, heads: int, position_bias: Tensor | None) -> None:
        self.heads = heads
        self.sizes: list[int] = []
        for length in batch.lengths.tolist():
            if self.sizes and self.sizes[-1] + length <= BLOCK_TOKENS:
                self.sizes[-1] += length
            else:
                self.sizes.append(length)
        self.biases = []
        for start, end in pairwise(np.cumsum([0, *self.sizes])):
            owners = batch.owners[start:end]
            bias = send(hiding(owners == owners[:, None]), batch.device)
            if position_bias is not None:
                bias = bias + position_bias[:, : end - start, : end - start]
            self.biases.append(bias)

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, rate: float) -> Tensor:
        scale = (query.shape[1] // self.heads) ** -0.5
        parts = (x.unflatten(1, (self.heads, -1)).split(self.sizes) for x in (query, key, value))
        mixed = []
        for bias, q, k, v in zip(self.biases, *parts, strict=True):
            scores = torch.baddbmm(bias, q.transpose(0, 1), k.permute(1, 2, 0), alpha=scale)
            weights = drop(scores.softmax(-1), rate)
            mixed.append(torch.bmm(weights, v.transpose(0, 1)).transpose(0, 1))
        return torch.cat(mixed).flatten(1)


class PaddedAttention:
    """For a GPU, where one fused kernel on a padded batch beats many small ones."""

    def __init__(self, batch: Batch, heads: int, position_bias: Tensor | None) -> None:
        self.batch, self.heads = batch, heads
        self.bias = batch.padding_bias[:, None]
        if position_bias is not None:
            self.bias = self.bias + position_bias[:, : batch.longest, : batch.longest]

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, rate: float) -> Tensor:
        q, k, v = (
            self.batch.pad(x).unflatten(2, (self.heads, -1)).transpose(1, 2)
            for x in (query, key, value)
        )
        mixed = scaled_dot_product_attention(q, k, v, self.bias.to(q.dtype), dropout_p=rate)
        return self.batch.unpad(mixed.transpose(1, 2).flatten(2))


def attend_from_first(
    layer: Layer,
    first: Tensor,
    states: Tensor,
    batch: Batch,
    heads: int,
    position_bias: Tensor | None,
) -> Tensor:
    """Attention for each sequence's first token alone: (sequences, width).

    With one query, no key or value need be formed: q.(Kx) is (K'q).x, and the weighted sum of Vx
    is V times the weighted sum of x. The key's bias adds the same to every score, so it drops out.
    """
    width = states.shape[1]
    query = layer.query(first).unflatten(1, (heads, -1)).transpose(0, 1)
    probes = torch.bmm(query, layer.key.weight.view(heads, -1, width)).transpose(0, 1)
    bias = batch.padding_bias
    if position_bias is not None:
        bias = bias + position_bias[:, 0, : batch.longest]
    padded = batch.pad(states)
    scores = torch.baddbmm(bias, probes, padded.mT, alpha=query.shape[2] ** -0.5)
    weights = drop(scores.softmax(-1), rate_of(layer.attention_dropout))
    means = torch.bmm(weights, padded).transpose(0, 1)
    mixed = torch.bmm(means, layer.value.weight.view(heads, -1, width).mT).transpose(0, 1)
    return (mixed + weights.sum(2, keepdim=True) * layer.value.bias.view(heads, -1)).flatten(1)


ATTENTION_ON: dict[str, type[BlockAttention | PaddedAttention]] = {"cpu": BlockAttention}
"""By device type; any other pads."""
