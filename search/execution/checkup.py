"""Runs the doctor's checks on every node of a cluster at once."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

import ray
from pydantic import BaseModel, computed_field
from ray.exceptions import GetTimeoutError, RayError

from taskpick.search.console import quiet_libraries
from taskpick.search.execution.cluster import Cluster, start_on
from taskpick.trainers.doctor import Check, Report, examine
from taskpick.trainers.hardware.choice import may_have_cards

_PATIENCE_SECONDS = 300


class NodeReport(Report):
    """A node's checks. It is numbered, because a host's name has no place in a bug report."""

    node: int
    cpus: float
    gpus: float
    """As Ray counts them."""


class Checkup(BaseModel):
    ray: str
    nodes: list[NodeReport]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return all(node.passed for node in self.nodes)


def check_nodes(address: str | None) -> tuple[Checkup, list[str]]:
    """Return the report, and each node's host name in the same order."""
    with closing(Cluster(address)) as cluster:
        nodes = cluster.living()
        # Where Ray counts a card, the checks take one, so that they disturb no trial.
        started = [
            start_on(node["NodeID"], _examine, gpus=min(1, node["Resources"].get("GPU", 0)))
            for node in nodes
        ]
        ray.wait(started, num_returns=len(started), timeout=_PATIENCE_SECONDS)
        reports = [
            _report(number, node["Resources"], answer)
            for number, (node, answer) in enumerate(zip(nodes, started, strict=True), 1)
        ]
    hosts = [node["NodeManagerHostname"] for node in nodes]
    return Checkup(ray=ray.__version__, nodes=reports), hosts


def _examine() -> Report:
    quiet_libraries()
    return examine("cuda" if ray.get_gpu_ids() and may_have_cards() else "cpu")


def _report(number: int, resources: Mapping[str, float], answer: Any) -> NodeReport:
    try:
        report = ray.get(answer, timeout=0)
    except GetTimeoutError:
        ray.cancel(answer, force=True)
        report = _unanswered(f"no answer in {_PATIENCE_SECONDS} s. Are all its GPUs in use?")
    except RayError as error:
        cause = getattr(error, "cause", None)
        found = type(cause or error).__name__ + (f": {cause}" if cause else "")
        report = _unanswered(f"{found}. Install taskpick's dependencies on this node.")
    return NodeReport(
        **dict(report), node=number, cpus=resources.get("CPU", 0), gpus=resources.get("GPU", 0)
    )


def _unanswered(reason: str) -> Report:
    check = Check(name="worker", status="failed", detail=reason)
    return Report(device="unknown", versions={}, cards=[], checks=[check])
