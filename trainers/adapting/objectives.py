"""Chooses the objective that an architecture was pretrained with, and computes its loss."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import transformers
from torch import Tensor, nn

from taskpick.spaces.errors import InputError

_IGNORED = -100


class Objective(NamedTuple):
    name: str
    model_class: Any
    collator_class: Callable[[Any], Callable[[list[Tensor]], Mapping[str, Tensor]]]


def objective_for(config: Any) -> Objective:
    if config.model_type == "xlnet":
        collator = transformers.DataCollatorForPermutationLanguageModeling
        return Objective("permutation", transformers.XLNetLMHeadModel, collator)
    if type(config) not in transformers.MODEL_FOR_MASKED_LM_MAPPING:
        raise InputError(
            f"a {config.model_type} model has no masked or permutation language modelling. "
            "Choose an encoder such as BERT, RoBERTa or XLNet."
        )
    return Objective(
        "masked", transformers.AutoModelForMaskedLM, transformers.DataCollatorForLanguageModeling
    )


def hidden_token_loss(model: Any, batch: Mapping[str, Tensor]) -> Tensor:
    """Compute the stock loss, sending only hidden tokens through the large output layer."""
    inputs = {name: tensor.to(model.device) for name, tensor in batch.items()}
    labels = inputs.pop("labels")
    hidden = labels != _IGNORED
    output = model.get_output_embeddings()
    with output.register_forward_pre_hook(lambda _, states: states[0][hidden]):
        logits = model(**inputs).logits
    if logits.ndim > 2:  # Some heads multiply by the layer's weights without calling it.
        logits = logits[hidden]
    total = nn.functional.cross_entropy(logits.float(), labels[hidden], reduction="sum")
    return total / hidden.sum().clamp(min=1)
