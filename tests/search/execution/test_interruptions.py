"""One search that is interrupted, killed and resumed, with real processes."""

import json
import os
import signal
import subprocess
import time
from contextlib import suppress

import psutil
import pytest
from mlflow import MlflowClient

from taskpick.search.store.folder import RunFolder
from taskpick.search.store.opening import claim
from taskpick.spaces.errors import InputError

TRIALS = 14


def living(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


@pytest.mark.parametrize(
    "stop",
    [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.slow)],
    ids=["INT", "TERM"],
)
def test_no_finished_trial_is_lost_repeated_or_changed(
    stop, spec_path, background, taskpick_command, tmp_path
):
    out, home = tmp_path / "run", tmp_path / "home"
    home.mkdir()
    settings = [f"search.trials={TRIALS}", "resources.parallel=1", "training.epochs=3"]
    command = [*taskpick_command, "run", spec_path, *settings, "--out", out]
    environment = os.environ | {"HOME": str(home)}

    first = background(*command, env=environment)
    first.until(first.finished)
    with pytest.raises(InputError, match="another run is using"), claim(RunFolder(out)):
        pass
    family, before_interrupt = first.family(), first.finished()
    os.killpg(first.process.pid, stop)  # A terminal and Slurm both signal every process.
    first.ends_with(130)
    assert not living(family)
    assert f"{before_interrupt[0]['score']:.4f}" in first.output.rpartition("stage")[2]
    assert "the same command goes on" in first.output
    assert "Traceback" not in first.output and "***" not in first.output
    assert not (home / ".ray").exists()

    before_kill = before_interrupt
    if stop == signal.SIGTERM:  # Each start takes long, so only the slow case has a kill too.
        second = background(*command, env=environment)
        second.until(lambda: len(second.finished()) == TRIALS)
        family, before_kill = second.family(), second.finished()
        second.process.kill()
        second.ends_with(-signal.SIGKILL)

    last = background(*command, env=environment)
    last.ends_with(0)
    records = last.records()
    assert records[: len(before_kill)] == before_kill and len(records) == TRIALS
    assert records[: len(before_interrupt)] == before_interrupt
    assert {record["status"] for record in records} <= {"complete", "pruned"}
    assert not [path for path in out.rglob(".*") if path.name != ".lock"]

    summary = json.loads((out / "summary.json").read_text())
    link = summary["mlflow"]
    runs = MlflowClient(link["tracking_uri"]).search_runs([link["experiment_id"]])
    logged = [int(run.data.tags["trial"]) for run in runs if "trial" in run.data.tags]
    assert sorted(logged) == [*range(TRIALS)]
    assert "RUNNING" not in {run.info.status for run in runs}
    assert summary["test"]["looks"] == 1

    # Ray's agents outlive a killed driver by a minute.
    deadline = time.monotonic() + 120
    while living(family) and time.monotonic() < deadline:
        time.sleep(0.5)
    assert not living(family)


@pytest.fixture
def small_disk(namespaces, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "none", disk], check=True)
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.slow
def test_a_full_disk_stops_the_search_and_loses_nothing(
    small_disk, spec_path, background, taskpick_command
):
    out, filler = small_disk / "run", small_disk / "filler"
    settings = [f"search.trials={TRIALS}", "resources.parallel=1", "training.epochs=3"]
    command = [*taskpick_command, "run", spec_path, *settings, "--out", out]

    def fill():
        with suppress(OSError), filler.open("ab") as file:
            file.write(bytes(2**24))

    first = background(*command, out=out)
    first.until(first.finished)
    before = first.finished()
    while first.process.poll() is None:
        fill()
        time.sleep(0.05)
    first.ends_with(1)
    assert "the disk is full" in first.output and "Traceback" not in first.output

    filler.unlink()
    second = background(*command, out=out)
    second.ends_with(0)
    assert second.records()[: len(before)] == before
    assert len(second.finished()) == TRIALS
