"""What each trial asks of the cluster, and how many fit at once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from taskpick.search.running.cluster import Node
from taskpick.spaces.errors import InputError
from taskpick.spaces.recipe import Recipe
from taskpick.spaces.spec.model import Encoder, Spec


@dataclass(frozen=True)
class Demand:
    cpus: float
    gpus: float

    def fits(self, node: Node) -> int:
        """How many such trials the node can run at once."""
        wanted = {"CPU": self.cpus, "GPU": self.gpus}
        return min(int(node.get(name, 0) / each + 1e-9) for name, each in wanted.items() if each)


@dataclass(frozen=True)
class Placement:
    demands: Mapping[str, Demand]
    """By encoder label."""
    slots: int

    def demand(self, recipe: Recipe) -> Demand:
        return self.demands[recipe.encoder_label]

    def __str__(self) -> str:
        sizes = {f"{each.cpus:g} CPU and {each.gpus:g} GPU" for each in self.demands.values()}
        return f"{self.slots} at once, each with {' or '.join(sorted(sizes))}"


def has_gpu(nodes: Sequence[Node]) -> bool:
    return any(node.get("GPU", 0) > 0 for node in nodes)


def place(spec: Spec, nodes: Sequence[Node]) -> Placement:
    """Ray would wait for ever on a request that no node can meet, so that is refused here."""
    encoders = (*(pin.encoder for pin in spec.pins if pin.encoder), *spec.encoders)
    demands = {encoder.label: _demand(spec, encoder, nodes) for encoder in encoders}
    capacity = {label: sum(map(demand.fits, nodes)) for label, demand in demands.items()}
    for label, demand in demands.items():
        if capacity[label] == 0:
            largest = max(nodes, key=lambda node: (node.get("GPU", 0), node.get("CPU", 0)))
            raise InputError(
                f"a trial of {label} asks for {demand.cpus:g} CPUs and {demand.gpus:g} GPUs, but "
                f"the largest node has {largest.get('CPU', 0):g} and {largest.get('GPU', 0):g}. "
                "Lower `resources`, or join a cluster with --address."
            )
    slots = max(capacity.values())
    return Placement(demands, min(slots, spec.resources.parallel or slots))


def _demand(spec: Spec, encoder: Encoder, nodes: Sequence[Node]) -> Demand:
    choices = (encoder.gpus, spec.resources.gpus, float(has_gpu(nodes)))
    gpus = next(choice for choice in choices if choice is not None)
    # One thread a trial gives the most trials an hour, and the same sums on any number of cores.
    return Demand(encoder.cpus or spec.resources.cpus or 1.0, gpus)
