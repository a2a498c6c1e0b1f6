"""Where each known architecture keeps its parts. Any other runs on the plain path."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn


class Layer(NamedTuple):
    """A stock layer's own modules, so that the fast path trains the stock model's weights."""

    query: nn.Linear
    key: nn.Linear
    value: nn.Linear
    attention_dropout: nn.Dropout
    mix: nn.Linear
    mix_dropout: nn.Dropout | None
    mix_norm: nn.LayerNorm
    widen: nn.Linear
    activation: Callable[[Tensor], Tensor]
    narrow: nn.Linear
    narrow_dropout: nn.Dropout
    narrow_norm: nn.LayerNorm


@dataclass(frozen=True)
class Architecture:
    summary: str | None = None
    """The stock sequence classifier's name for the dense layer on the summary token."""
    classifier: str | None = None
    """And for its output layer."""
    summary_activation: Callable[[Tensor], Tensor] = torch.tanh
    layer_list: str | None = None
    """The path of the layers. Without one there is no fast path."""
    layer_parts: tuple[str | None, ...] = ()
    """The paths within a layer, in the order of `Layer`'s fields."""
    positions_follow_padding: bool = False
    """Position ids start after the padding id instead of at 0."""
    position_bias: Callable[[Any, int], Tensor] | None = None
    """(model, length) -> (heads, length, length), added to attention scores."""

    def layers(self, model: Any) -> list[Layer]:
        if self.layer_list is None or getattr(model.config, "is_decoder", False):
            return []
        return [
            Layer._make(path and attrgetter(path)(layer) for path in self.layer_parts)
            for layer in attrgetter(self.layer_list)(model)
        ]


def _mpnet_bias(model: Any, length: int) -> Tensor:
    like = torch.empty(1, length, device=model.device)
    bias: Tensor = model.encoder.compute_position_bias(like)[0]
    return bias


_FEED_FORWARD = (
    "intermediate.dense",
    "intermediate.intermediate_act_fn",
    *(f"output.{part}" for part in ("dense", "dropout", "LayerNorm")),
)
_BERT = Architecture(
    summary="bert.pooler.dense",
    classifier="classifier",
    layer_list="encoder.layer",
    layer_parts=(
        *(f"attention.self.{part}" for part in ("query", "key", "value", "dropout")),
        *(f"attention.output.{part}" for part in ("dense", "dropout", "LayerNorm")),
        *_FEED_FORWARD,
    ),
)
_ROBERTA = replace(
    _BERT,
    summary="classifier.dense",
    classifier="classifier.out_proj",
    positions_follow_padding=True,
)
_MPNET = replace(
    _ROBERTA,
    layer_parts=(
        *(f"attention.attn.{part}" for part in ("q", "k", "v", "dropout", "o")),
        "attention.dropout",
        "attention.LayerNorm",
        *_FEED_FORWARD,
    ),
    position_bias=_mpnet_bias,
)
_DISTILBERT = Architecture(
    summary="pre_classifier",
    classifier="classifier",
    summary_activation=torch.relu,
    layer_list="transformer.layer",
    layer_parts=(
        *(f"attention.{part}" for part in ("q_lin", "k_lin", "v_lin", "dropout", "out_lin")),
        None,
        "sa_layer_norm",
        *(f"ffn.{part}" for part in ("lin1", "activation", "lin2", "dropout")),
        "output_layer_norm",
    ),
)

ARCHITECTURES = {
    "bert": _BERT,
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
    "mpnet": _MPNET,
    "distilbert": _DISTILBERT,
    "xlnet": Architecture(summary="sequence_summary.summary", classifier="logits_proj"),
}
