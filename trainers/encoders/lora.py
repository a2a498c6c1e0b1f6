"""Adds LoRA adapters (Hu et al. 2022) to a transformer through peft, and merges them on export."""

import warnings
from typing import Any, Self

import torch
from torch import Tensor, nn

_ADAPTER = "default"
_ALPHA_PER_RANK = 2


class Frozen(nn.Parameter):
    """A weight that never changes, so that every copy of its model can share it."""

    def __deepcopy__(self, memo: object) -> Self:
        return self


def add_adapters(transformer: Any, rank: int) -> None:
    """Freeze the transformer and add an adapter to each linear layer. Its output is unchanged."""
    from peft import LoraConfig, inject_adapter_in_model  # Slow to import.

    config = LoraConfig(r=rank, lora_alpha=_ALPHA_PER_RANK * rank, target_modules="all-linear")
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "fan_in_fan_out")  # peft corrects this for GPT-2.
        torch.default_generator.manual_seed(0)  # An untrained body is the same for every seed.
        inject_adapter_in_model(config, transformer, _ADAPTER)
    for module in transformer.modules():
        for name, parameter in list(module.named_parameters(recurse=False)):
            if not parameter.requires_grad:
                setattr(module, name, Frozen(parameter.data, requires_grad=False))


def store_only_what_trains(body: nn.Module) -> None:
    """Leave frozen weights out of `body.state_dict()`, and let `load_state_dict` do without."""
    body.register_state_dict_post_hook(_drop_frozen)
    body.register_load_state_dict_pre_hook(_keep_frozen)


@torch.no_grad()
def merged_weights(transformer: Any) -> dict[str, Tensor]:
    """Return a plain transformer's weights, with any adapters added in. The model is unchanged."""
    weights = {
        name.replace(".base_layer.", "."): tensor
        for name, tensor in transformer.state_dict().items()
        if ".lora_" not in name
    }
    for name, layer in transformer.named_modules():
        if hasattr(layer, "get_delta_weight"):
            change = layer.get_delta_weight(_ADAPTER).cpu()
            weights[f"{name}.weight"] = weights[f"{name}.weight"].cpu() + change
    return weights


def _frozen(body: nn.Module, prefix: str) -> dict[str, Tensor]:
    return {prefix + name: p for name, p in body.named_parameters() if isinstance(p, Frozen)}


def _drop_frozen(body: nn.Module, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    for name in _frozen(body, prefix):
        del state[name]


def _keep_frozen(body: nn.Module, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    state.update(_frozen(body, prefix))
