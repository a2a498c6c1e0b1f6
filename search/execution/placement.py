"""What each trial asks of the cluster, and how many fit at once."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from taskpick.spaces.errors import InputError
from taskpick.spaces.recipe import Recipe
from taskpick.spaces.spec.encoders import Encoder
from taskpick.spaces.spec.model import Spec
from taskpick.spaces.spec.running import Resources

Node = Mapping[str, float]
"""A machine's resources, by Ray's names for them."""

_ROUNDING = 1e-9


@dataclass(frozen=True)
class Demand:
    cpus: float
    gpus: float

    def fits(self, node: Node) -> int:
        """How many such trials the node can run at once."""
        by_cpus, cards = int(node.get("CPU", 0) / self.cpus + _ROUNDING), node.get("GPU", 0)
        if not self.gpus:
            return by_cpus
        # A fraction has to fit within one card.
        by_gpus = cards * int(1 / self.gpus + _ROUNDING) if self.gpus < 1 else cards // self.gpus
        return min(by_cpus, int(by_gpus))

    def __str__(self) -> str:
        return f"{self.cpus:g} CPU and {self.gpus:g} GPU"


@dataclass(frozen=True)
class Placement:
    """Demands stay as they were at the start, while nodes come and go."""

    demands: Mapping[str, Demand]
    """By encoder label."""
    nodes: Sequence[Node]
    settings: Resources

    def demand(self, recipe: Recipe) -> Demand:
        return self.demands[recipe.encoder_label]

    @property
    def unmet(self) -> dict[str, Demand]:
        return {label: each for label, each in self.demands.items() if not self._capacity(each)}

    @property
    def slots(self) -> int:
        most = max(map(self._wanted, self.demands.values()))
        return min(most, self.settings.parallel or most)

    def has_room(self, under_way: Iterable[Demand]) -> bool:
        """Large trials count for more, or trials would be decided on long before they can run."""
        shares = [1 / self._wanted(demand) for demand in under_way]
        smallest = 1 / max(map(self._wanted, self.demands.values()))
        return len(shares) < self.slots and sum(shares) + smallest <= 1 + _ROUNDING

    def _capacity(self, demand: Demand) -> int:
        return sum(map(demand.fits, self.nodes))

    def _wanted(self, demand: Demand) -> int:
        if self.settings.autoscale:
            # An autoscaler adds nodes only for trials that are waiting.
            return self.settings.parallel or self._capacity(demand) + 1
        return max(self._capacity(demand), 1)

    def __str__(self) -> str:
        sizes = " or ".join(sorted(set(map(str, self.demands.values()))))
        waiting = f"; waiting for a node that fits {', '.join(self.unmet)}" if self.unmet else ""
        return f"{self.slots} at once, each with {sizes}{waiting}"


def has_gpu(nodes: Sequence[Node]) -> bool:
    return any(node.get("GPU", 0) > 0 for node in nodes)


def place(spec: Spec, nodes: Sequence[Node]) -> Placement:
    """Ray would wait for ever on a request that no node can meet, so that is refused here."""
    encoders = (*(pin.encoder for pin in spec.pins if pin.encoder), *spec.encoders)
    demands = {encoder.label: _demand(spec, encoder, nodes) for encoder in encoders}
    placement = Placement(demands, nodes, spec.resources)
    if placement.unmet and not spec.resources.autoscale:
        label, demand = next(iter(placement.unmet.items()))
        order = ("GPU", "CPU") if demand.gpus else ("CPU", "GPU")
        largest = max(nodes, key=lambda node: [node.get(name, 0) for name in order])
        raise InputError(
            f"a trial of {label} asks for {demand}, but the largest node has "
            f"{Demand(largest.get('CPU', 0), largest.get('GPU', 0))}. Lower `resources`, join a "
            "cluster with --address, or set resources.autoscale=true if nodes are yet to come."
        )
    return placement


def _demand(spec: Spec, encoder: Encoder, nodes: Sequence[Node]) -> Demand:
    choices = (encoder.gpus, spec.resources.gpus, float(has_gpu(nodes)))
    gpus = next(choice for choice in choices if choice is not None)
    if gpus > 1 and gpus % 1:
        raise InputError(
            f"a trial of {encoder.label} asks for {gpus:g} GPUs. Give a fraction of one card, or "
            "whole cards."
        )
    # One thread a trial gives the most trials an hour, and the same sums on any number of cores.
    return Demand(encoder.cpus or spec.resources.cpus or 1.0, gpus)
