import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from taskpick.spaces.demo.sample import write_sample


@pytest.fixture(scope="session")
def taskpick_command():
    return [str(Path(sys.executable).with_name("taskpick"))]


@pytest.fixture(scope="session")
def cli(taskpick_command):
    """Runs the installed command in a new process, and checks its exit code."""

    def cli(*arguments, code=0, **options):
        done = subprocess.run(
            [*taskpick_command, *map(str, arguments)],
            capture_output=True,
            text=True,
            timeout=900,
            **options,
        )
        assert done.returncode == code, done.stderr
        return done

    return cli


@pytest.fixture(scope="session")
def write_small_spec(tiny_encoder):
    """Writes the synthetic sample and a spec for a search of a few seconds; returns its path."""

    def write(folder, **sections):
        write_sample(folder)
        spec = {
            "target": {"path": "train.csv", "test": {"path": "test.csv"}, "folds": 2},
            "sources": {
                "similar": {"path": "similar_orders.csv", "max_rows": 200},
                "parts": {"path": "order_parts.conll", "max_rows": 100},
            },
            "encoders": [{"name": tiny_encoder, "mode": "bi"}],
            "training": {"epochs": 1, "source_steps": 10},
            "pins": [{"name": "by hand", "sources": ["similar"]}],
            "search": {"trials": 4},
            "ensemble": {"keep": 3, "trials": 10},
            "resources": {"parallel": 1},
        }
        (folder / "small.yaml").write_text(yaml.safe_dump(spec | sections, sort_keys=False))
        return folder / "small.yaml"

    return write


@dataclass
class FinishedRun:
    spec: Path
    out: Path
    stdout: str
    stderr: str

    @property
    def summary(self):
        return json.loads((self.out / "summary.json").read_text())


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory, write_small_spec, cli):
    """One real search, shared by many tests. Copy it before changing anything."""
    folder = tmp_path_factory.mktemp("finished")
    spec, out = write_small_spec(folder / "data"), folder / "run"
    done = cli("run", spec, "--out", out)
    return FinishedRun(spec, out, done.stdout, done.stderr)
