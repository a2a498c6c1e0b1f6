"""MLflow and PostgreSQL as real servers on loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import optuna
import pytest
from mlflow import MlflowClient

pytestmark = pytest.mark.slow

PASSWORD = "not-for-files"


@pytest.fixture
def cli(cli):
    """Each command gets a process of its own, which remembers no password or connection."""
    return partial(cli, env=os.environ)


@pytest.fixture
def listener():
    """It takes connections and never answers. Once it is closed, its port is free."""
    with socket.create_server(("127.0.0.1", 0)) as silent:
        yield silent


def answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def holds(folder, text):
    return [p for p in folder.rglob("*") if p.is_file() and text.encode() in p.read_bytes()]


def test_what_a_silent_or_absent_mlflow_missed_is_filled_in_once(
    listener, spec_path, prepared, cli, background, tmp_path
):
    port, out, store = listener.getsockname()[1], tmp_path / "run", tmp_path / "server"
    address = f"tracking.uri=http://someone:{PASSWORD}@127.0.0.1:{port}"
    command = ("run", spec_path, "search.trials=3", address, "--out", out)

    silent = cli(*command, env=os.environ | {"MLFLOW_HTTP_REQUEST_TIMEOUT": "600"})
    assert "Test Pearson" in silent.stdout and "slow to answer" in silent.stderr
    listener.close()
    absent = cli(*command)
    assert "lacks part of the run" in absent.stderr
    assert PASSWORD not in silent.stderr + absent.stderr

    store.mkdir()
    offline = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_MODEL_CATALOG_URI": ""}
    server = background(
        *(Path(sys.executable).with_name("mlflow"), "server", "--workers=1", f"--port={port}"),
        *("--host=127.0.0.1", f"--backend-store-uri=sqlite:///{store}/mlflow.db"),
        cwd=store,
        env=os.environ | offline,
    )
    server.until(lambda: answers(port))
    for _ in range(2):
        assert "lacks part" not in cli(*command).stderr
    link = json.loads((out / "summary.json").read_text())["mlflow"]
    runs = MlflowClient(f"http://127.0.0.1:{port}").search_runs([link["experiment_id"]])
    assert sorted(filter(None, (run.data.tags.get("trial") for run in runs))) == ["0", "1", "2"]
    assert [*store.rglob("report.html")] and not [*store.rglob("*.safetensors")]
    assert not any(holds(store, row[0]) for row in prepared.search.train.texts)
    assert not holds(out, PASSWORD) and not holds(store, PASSWORD)

    cli(*command, "tracking.upload_text=true")
    assert [*store.rglob("*.safetensors")]


@pytest.fixture
def postgres(listener, background):
    found = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), shutil.which("initdb")]
    if not found[0]:
        pytest.skip("needs PostgreSQL's server programs")
    programs, port = Path(found[0]).parent, listener.getsockname()[1]
    listener.close()
    with tempfile.TemporaryDirectory() as folder:
        # PostgreSQL refuses to run as root.
        owner = {"cwd": folder, **({} if os.geteuid() else {"user": "nobody"})}
        shutil.chown(folder, owner.get("user", os.geteuid()))
        Path(folder, "password").write_text(PASSWORD)
        create = ["--username=me", "--pwfile=password", "--auth=scram-sha-256", "--no-sync", "data"]
        subprocess.run([programs / "initdb", *create], check=True, capture_output=True, **owner)
        server = background(
            programs / "postgres",
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-p",
            port,
            "-k",
            folder,
            **owner,
        )
        server.until(lambda: "ready to accept connections" in server.output)
        yield f"me:{PASSWORD}@127.0.0.1:{port}/postgres"
        server.process.terminate()
        server.process.wait()


def test_the_study_may_be_in_postgresql(postgres, spec_path, cli, tmp_path):
    out = tmp_path / "run"
    command = ("run", spec_path, f"tracking.storage=postgresql://{postgres}", "--out", out)
    first = json.loads(cli(*command, "search.trials=2", "--json").stdout)
    cli(*command, "search.trials=3")
    assert first["trials"]["complete"] == 2
    assert not (out / "study.db").exists() and not holds(out, PASSWORD)

    assert "PGPASSWORD" in cli("leaderboard", out, code=1).stderr
    shown = cli("leaderboard", out, "--json", env=os.environ | {"PGPASSWORD": PASSWORD}).stdout
    storage = optuna.storages.RDBStorage(f"postgresql+psycopg://{postgres}")
    stored = optuna.load_study(study_name=None, storage=storage).trials
    storage.remove_session()
    storage.engine.dispose()
    assert {row["trial"]: row["validation"] for row in json.loads(shown)} == {
        trial.number: trial.value for trial in stored
    }
    assert len(stored) == 3
