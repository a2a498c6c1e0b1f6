"""Stores a trained body as its difference from the pretrained one, at a byte a weight.

A matrix keeps only the rows that changed, which leaves out most word embeddings. Each kept row
is rounded to 8 bits on a scale of its own. Vectors are kept whole.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

Difference = Mapping[str, Tensor]
"""For each weight, `NAME/whole`, or `NAME/rows`, `NAME/scales` and `NAME/levels`."""

_LARGEST_LEVEL = 127


def subtract(trained: nn.Module, pretrained: nn.Module) -> Difference:
    before = _trained(pretrained)
    difference = {}
    for name, weight in _trained(trained).items():
        change = weight.detach().cpu() - before[name].detach().cpu()
        if change.ndim != 2:
            difference[f"{name}/whole"] = change
            continue
        largest = change.abs().amax(dim=1)
        rows = (largest / _LARGEST_LEVEL).nonzero()[:, 0]
        scales = largest[rows, None] / _LARGEST_LEVEL
        levels = (change[rows] / scales).round().to(torch.int8)
        difference |= {f"{name}/rows": rows, f"{name}/scales": scales, f"{name}/levels": levels}
    return difference


@torch.no_grad()
def add(body: nn.Module, difference: Difference, share: float) -> None:
    """Add `share` of the difference to the body's weights, in place."""
    for name, weight in _trained(body).items():
        if weight.ndim != 2:
            weight.add_(difference[f"{name}/whole"].to(weight.device), alpha=share)
            continue
        rows, scales, levels = (
            difference[f"{name}/{part}"].to(weight.device) for part in ("rows", "scales", "levels")
        )
        weight.index_add_(0, rows, levels * scales, alpha=share)


def _trained(body: nn.Module) -> dict[str, nn.Parameter]:
    """Leave out frozen weights, which under LoRA are shared by all copies of a body."""
    return {name: weight for name, weight in body.named_parameters() if weight.requires_grad}
