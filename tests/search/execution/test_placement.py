import pytest

from taskpick.search.execution.placement import Demand, place
from taskpick.spaces.errors import InputError
from taskpick.spaces.spec.load import load_spec

CPU_NODE, GPU_NODE = {"CPU": 4}, {"CPU": 8, "GPU": 2}


def placed(nodes, encoders=("a/one",), **resources):
    return place(
        load_spec({"target": "a.csv", "encoders": encoders, "resources": resources}), nodes
    )


@pytest.mark.parametrize(
    ("nodes", "resources", "slots"),
    [
        ([CPU_NODE], {}, 4),
        ([CPU_NODE, CPU_NODE], {"cpus": 3}, 2),
        ([CPU_NODE, GPU_NODE], {}, 2),
        ([CPU_NODE, GPU_NODE], {"gpus": 0.5}, 4),
        ([GPU_NODE], {"gpus": 0.4}, 4),  # A trial cannot have parts of two cards.
        ([CPU_NODE, GPU_NODE], {"gpus": 0}, 12),
        ([GPU_NODE], {"gpus": 0.1, "parallel": 3}, 3),
    ],
)
def test_as_many_trials_run_as_fit(nodes, resources, slots):
    assert placed(nodes, **resources).slots == slots


def test_an_encoder_may_ask_for_more_and_then_takes_more_room():
    placement = placed([GPU_NODE], ["a/small", {"name": "a/large", "gpus": 1}], gpus=0.25)
    small, large = placement.demands.values()
    assert (small, large) == (Demand(1, 0.25), Demand(1, 1))
    assert placement.has_room([large, small, small, small])
    assert not placement.has_room([large, large])


def test_a_request_that_no_node_can_meet_is_refused_unless_nodes_will_come():
    with pytest.raises(InputError, match=r"asks for 1 CPU and 4 GPU, .* has 8 CPU and 2 GPU"):
        placed([CPU_NODE, GPU_NODE], gpus=4)
    assert "waiting for a node" in str(placed([CPU_NODE], gpus=4, autoscale=True))
