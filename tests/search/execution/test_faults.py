"""Trials that go wrong in real Ray workers. They train nothing, so that no torch is loaded."""

import ctypes
import os
import signal
from contextlib import closing

import numpy as np
import pytest

from taskpick.search.execution.cluster import Cluster
from taskpick.search.execution.dispatch import Dispatcher
from taskpick.search.execution.placement import place
from taskpick.search.execution.tuning import run_trials
from taskpick.spaces.errors import RunError
from taskpick.trainers.outcome import TrialOutcome

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster():
    with closing(Cluster("local")) as cluster:
        yield cluster


@pytest.fixture
def run_pins(start_run, cluster, prepared):
    """Runs one trial for each function, with its position as the seed."""

    def run(behaviours, *overrides):
        class Scripted:
            data = prepared.search

            def prepare(self, request):
                pass

            def train(self, request, cpus):
                behaviours[request.seed]()
                return TrialOutcome("complete", 0.5, predictions=np.zeros(3, np.float32))

        pins = ", ".join(f"{{seed: {seed}}}" for seed in range(len(behaviours)))
        settings = [f"pins=[{pins}]", "search.trials=0", "resources.parallel=1", *overrides]
        spec, run.study, coordinator = start_run(*settings)
        placement, run.said = place(spec, cluster.nodes()), []
        dispatcher = Dispatcher(coordinator, placement, cluster.nodes, run.said.append, list)
        run_trials(dispatcher, Scripted())

    return run


def test_each_fault_is_recorded_with_its_reason_and_the_search_goes_on(
    run_pins, prepared, tmp_path
):
    text, died = prepared.search.train.texts[0][0], tmp_path / "died"

    def die_once():
        if not died.exists():
            died.touch()
            os.kill(os.getpid(), signal.SIGKILL)

    run_pins(
        [
            lambda: int(text),
            lambda: bytearray(2**60),
            lambda: ctypes.PyDLL(None).sleep(3600),  # Keeps the GIL, so no thread could end it.
            die_once,
            lambda: os.kill(os.getpid(), signal.SIGKILL),
            lambda: None,
        ],
        "resources.trial_minutes=0.1",
    )

    records = run_pins.study.records
    causes = ["ValueError", "out of memory", "time limit", None, "worker died", None]
    assert [record.cause for record in records] == causes
    assert [record.number for record in records if record.status == "complete"] == [3, 5]
    assert "invalid literal for int() with base 10: '[text]'" in records[0].reason
    assert "crashed or was killed" in records[4].reason
    assert [line.split()[2] for line in run_pins.said] == ["3", "4"]


def test_a_fault_that_every_trial_meets_stops_the_search(run_pins):
    with pytest.raises(RunError, match=r"^the first 3 trials all failed: ZeroDivisionError"):
        run_pins([lambda: 1 / 0] * 6)
    assert len(run_pins.study.records) == 3
