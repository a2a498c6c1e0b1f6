"""Real nodes that cannot see the driver's folders or each other's, in a network of their own."""

import importlib.util
import json
import os
import secrets
import shlex
import shutil
import sys
import sysconfig
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

pytestmark = pytest.mark.slow

RAY = Path(sys.executable).with_name("ray")
HOST = "10.77.0.1"
HEAD = f"{HOST}:6379"


@pytest.fixture
def environment(tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    # With this file, Ray's dashboard process does not ask which cloud it is on.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    with tempfile.TemporaryDirectory() as short:
        yield os.environ | {
            "HOME": str(home),
            "RAY_TMPDIR": short,
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_raylet_start_wait_time_s": "300",
            "RAY_worker_register_timeout_seconds": "300",
        }


@pytest.fixture
def start_node(environment, cut_off, background, tmp_path):
    def start(name, *options, hidden=(), **variables):
        mounts = "".join(f"mount -t tmpfs none {shlex.quote(str(path))} && " for path in hidden)
        (cache := tmp_path / name).mkdir()
        node = background(
            *(*cut_off, "unshare", "-m", "sh", "-c", f'{mounts} exec "$@"', "sh"),
            *(RAY, "start", "--block", f"--node-ip-address={HOST}", *options),
            *("--object-store-memory=200000000", "--include-log-monitor=false"),
            env=environment | {"TASKPICK_CACHE_DIR": str(cache)} | variables,
            cwd=cache,
        )
        node.until(lambda: "Ray runtime started" in node.output)
        return node

    return start


def test_nodes_that_share_nothing_join_late_and_die(
    start_node, environment, cut_off, background, taskpick_command, write_search, tmp_path, project
):
    data = tmp_path / "driver"
    data.mkdir()
    # Without the links in .dev, a node has taskpick's dependencies but not its code.
    hidden = [data, project / ".dev"]
    older = tmp_path / "older" / "scipy-1.13.0.dist-info"
    older.mkdir(parents=True)
    (older / "METADATA").write_text("Name: scipy\nVersion: 1.13.0\n")
    search_path = os.pathsep.join([str(older.parent), sysconfig.get_path("purelib")])

    start_node("head", "--head", "--num-cpus=0", "--include-dashboard=false")
    worker = (f"--address={HEAD}", "--num-cpus=4")
    first = start_node("first", *worker, "--num-gpus=1", hidden=hidden)
    spec = write_search(data, resources={"gpus": 0.6}, search={"trials": 5})
    run = background(
        *(*cut_off, *taskpick_command, "run", spec, "--out", data / "run", "--address", HEAD),
        "training.epochs=10",
        out=data / "run",
        env=environment,
    )
    run.until(run.finished)
    [trainer] = [each for each in first.family() if "libtorch" in str(each.memory_maps())]
    trainer.suspend()  # So that its node is sure to die in the middle of a trial.
    before = run.finished()

    hidden.append(tmp_path / "first")
    start_node("late", *worker, "--num-gpus=1", hidden=hidden, PYTHONPATH=search_path)
    run.until(lambda: "Workers  2 at once" in run.output)
    for process in [first.process, *first.family()]:
        with suppress(psutil.Error):
            process.kill()
    run.ends_with(0)

    assert "Workers  1 at once, each with 1 CPU and 0.6 GPU" in run.output
    assert "is tried again (node died" in run.output
    assert "has scipy 1.13.0 (the driver has" in run.output
    assert [record["status"] for record in run.records()] == ["complete"] * 5
    assert run.records()[: len(before)] == before
    assert json.loads((data / "run" / "summary.json").read_text())["test"]["score"] > 0.1
    assert len([*(data / "run" / "weights").iterdir()]) == 2
    for node in ("first", "late"):
        [copy] = (tmp_path / node).glob("encoders/*/model.safetensors")
        assert copy.read_bytes() == (data / "encoder" / "model.safetensors").read_bytes()


@pytest.mark.skipif(not importlib.util.find_spec("aiohttp_cors"), reason="needs ray[default]")
def test_the_same_spec_runs_as_a_submitted_job(
    start_node, environment, cut_off, background, taskpick_command, spec_path, tmp_path
):
    start_node("head", "--head", "--num-cpus=1", "--include-dashboard=true")
    files = shutil.copytree(spec_path.parent, tmp_path / "files")
    job = background(
        *(*cut_off, RAY, "job", "submit", "--address=http://127.0.0.1:8265"),
        *("--working-dir", files, "--", *taskpick_command, "run", spec_path.name),
        *("search.trials=2", "--out", tmp_path / "run"),
        env=environment,
    )
    job.ends_with(0)
    assert [record["status"] for record in job.records()] == ["complete"] * 2
    assert "Test Pearson" in job.output
