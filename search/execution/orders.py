"""Defines what the driver sends to a worker, and the calls that make up a trial.

The driver imports this module, so torch is imported only inside the functions that workers run.
"""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from taskpick.search.execution.placement import Demand
from taskpick.search.execution.shipping import Package, Shipment
from taskpick.spaces.search_data import SearchData
from taskpick.trainers.learners.outcome import TrialOutcome, TrialRequest

if TYPE_CHECKING:
    from taskpick.trainers.learners.engine import Engine

EngineMaker = Callable[[Demand, bool, Mapping[str, str]], Any]

_SENT_VARIABLES = ("TASKPICK_CUDA_GRAPHS", "TASKPICK_STAGE_CACHE_GB")
"""Set on the driver, these hold on every node. Those that name folders stay each node's own."""


@dataclass(frozen=True)
class Call:
    """A worker calls `function(engine, *arguments)`, and sends back the result."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...] = ()
    prepare: Callable[..., Any] | None = None
    """Is called in the same way first, outside the time limit."""


@dataclass(frozen=True)
class Order:
    call: Package
    """A packed `Call`."""
    demand: Demand
    encoders: Mapping[str, Shipment]
    """By checkpoint."""
    make_engine: EngineMaker
    variables: Mapping[str, str] = field(
        default_factory=lambda: {k: v for k, v in os.environ.items() if k in _SENT_VARIABLES}
    )


def make_engine(demand: Demand, has_card: bool, locations: Mapping[str, str]) -> "Engine":
    """Make a worker's engine. A worker keeps its cores and its share of a card for life."""
    import torch

    from taskpick.trainers.learners.engine import Engine

    torch.set_num_threads(max(1, int(demand.cpus)))
    if not (has_card and torch.cuda.is_available()):
        return Engine("cpu", locations)
    engine = Engine("cuda", locations)
    engine.hold_to(demand.gpus)
    return engine


def trial_call(request: TrialRequest, data: SearchData) -> Call:
    return Call(_train, (request, data), _load_encoder)


def do_nothing(engine: "Engine") -> None:
    """Serve as the job that only makes a worker start."""


def _load_encoder(engine: "Engine", request: TrialRequest, data: SearchData) -> None:
    # The encoder stays in memory, so a worker's first trial is timed like the rest.
    engine.setup(request.recipe, data)


def _train(engine: "Engine", request: TrialRequest, data: SearchData) -> TrialOutcome:
    return engine.run(request, data)
