"""Runs AdamW on a CPU, where a pass over the weights costs as much as dozens of tokens do.

Gradients are never zeroed or added to, and clipping happens inside the update. In half precision
the linear layers hold rounded copies of their weights, and the update renews each while it is
still in the cache.
"""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor, nn

from taskpick.spaces.spec.training import Training
from taskpick.trainers.hardware.private_torch import adamw, add_to_all, norms
from taskpick.trainers.heads import Head
from taskpick.trainers.steps.updates import CLIP_GUARD, decay_of, trained


class _State:
    def __init__(self, parameter: Tensor, rate: float, decay: float) -> None:
        self.parameter, self.rate, self.decay = parameter, rate, decay
        self.exact = parameter.data
        self.mean, self.square = torch.zeros_like(self.exact), torch.zeros_like(self.exact)
        self.steps = torch.zeros(())

    @cached_property
    def _zeros(self) -> Tensor:
        return torch.zeros_like(self.exact)

    def update(
        self, gradient: Tensor, rate_factor: float, excess: Tensor | None, scratch: Tensor
    ) -> None:
        if gradient.is_sparse:
            rows = gradient.indices()[0]
            self._adam(self._zeros.index_copy_(0, rows, gradient.values()), rate_factor, excess)
            self._zeros.index_fill_(0, rows, 0)
        elif gradient.dtype != self.exact.dtype:
            widened = scratch[: gradient.numel()].view_as(gradient).copy_(gradient)
            self._adam(widened, rate_factor, excess)
            self.parameter.data.copy_(self.exact)
        else:
            self._adam(gradient, rate_factor, excess)

    def _adam(self, gradient: Tensor, rate_factor: float, excess: Tensor | None) -> None:
        tensors = ([each] for each in (self.exact, gradient, self.mean, self.square, self.steps))
        adamw(*tensors, rate=self.rate * rate_factor, decay=self.decay, divisor=excess)


class CpuAdam:
    def __init__(
        self,
        body: nn.Module,
        heads: Sequence[Head],
        training: Training,
        rate: float,
        precision: torch.dtype | None,
    ) -> None:
        self.clip = training.clip
        self.states = [_State(p, rate, decay_of(p, training)) for p in trained(body)]
        self.states += [_State(p, h.rate(rate), 0) for h in heads for p in trained(h)]
        layers = [each for each in body.modules() if type(each) is nn.Linear] if precision else []
        rounded = [parameter for layer in layers for parameter in trained(layer)]
        for parameter in rounded:
            parameter.data = parameter.data.to(precision)
        self.scratch = torch.empty(max((parameter.numel() for parameter in rounded), default=0))

    def clear(self) -> None:
        for state in self.states:
            state.parameter.grad = None

    def backward(self, loss: Tensor) -> None:
        loss.backward()

    def apply(self, rate_factor: float) -> None:
        gradients = {
            state: gradient.coalesce() if gradient.is_sparse else gradient
            for state in self.states
            if (gradient := state.parameter.grad) is not None
        }
        excess = self._excess([g.values() if g.is_sparse else g for g in gradients.values()])
        add_to_all([state.steps for state in gradients], 1)
        for state, gradient in gradients.items():
            state.update(gradient, rate_factor, excess, self.scratch)

    def close(self) -> None:
        """Leave the body an ordinary float32 model."""
        self.clear()
        for state in self.states:
            state.parameter.data = state.exact

    def _excess(self, gradients: list[Tensor]) -> Tensor | None:
        """Return what the gradients must be divided by, if their norm is over the limit."""
        if self.clip is None:
            return None
        norm = norms(gradients).float().norm()
        return (norm + CLIP_GUARD) / self.clip if norm > self.clip else None
