"""The files in experiments/cluster/. Slurm's programs, Ray and taskpick are stand-ins here."""

import os
import signal

import pytest
import yaml

STAND_INS = {
    "scontrol": "printf 'first\\nsecond\\n'",
    "srun": 'echo "$4"; shift 4; exec "$@"',
    "python": "echo token",
    "ray": """
        case "$*" in
            health-check*) test -f "$MARKS/head" ;;
            *--head*)
                echo "home holds $(cat "$HOME/ray_bootstrap_config.yaml")"
                case $HEAD in fails) exit 1 ;; works) touch "$MARKS/head" ;; esac
                exec sleep 600 ;;
            *) echo "ray $* with $RAY_AUTH_TOKEN"; touch "$MARKS/worker"; exec sleep 600 ;;
        esac""",
    "taskpick": """
        trap 'sleep 0.3; echo stopped; exit 130' TERM
        until test -f "$MARKS/worker"; do sleep 0.05; done
        echo "taskpick $*"
        while test "$1" = demo; do sleep 0.05; done
        exit 7""",
}


@pytest.fixture
def sbatch(project, background, tmp_path):
    (programs := tmp_path / "bin").mkdir()
    for name, body in STAND_INS.items():
        (programs / name).write_text(f"#!/bin/sh\n{body}\n")
        (programs / name).chmod(0o755)
    (tmp_path / "spec.yaml").touch()
    job = {"SLURM_JOB_ID": "31234", "SLURM_JOB_NODELIST": "both", "SLURM_CPUS_PER_TASK": "8"}
    job |= {"PATH": f"{programs}:{os.defpath}", "MARKS": str(tmp_path), "HOME": str(tmp_path)}

    def start(*arguments, **variables):
        script = project / "experiments" / "cluster" / "slurm.sh"
        environment = job | {"HEAD": "works"} | variables
        return background("bash", script, *arguments, env=environment, cwd=tmp_path)

    return start


@pytest.mark.parametrize(
    ("given", "command"),
    [("spec.yaml --out here", "run spec.yaml --out here"), ("reproduce yang", "reproduce yang")],
)
def test_slurm_runs_any_command_on_all_nodes(sbatch, given, command):
    job = sbatch(*given.split())
    job.ends_with(7)
    assert job.output.splitlines() == [
        "--nodelist=first",
        "home holds {}",
        "--nodelist=second",
        "ray start --address first:21234 --num-cpus=8 --block with token",
        f"taskpick {command} --address first:21234",
    ]


@pytest.mark.parametrize("variables", [{"HEAD": "fails"}, {"HEAD": "hangs", "HEAD_SECONDS": "0"}])
def test_slurm_gives_up_on_a_head_that_does_not_start(sbatch, variables):
    job = sbatch("doctor", **variables)
    assert job.process.wait(60) == 1
    assert "Ray's head did not start on first" in job.output


def test_slurm_lets_taskpick_stop_at_the_time_limit(sbatch):
    job = sbatch("demo")
    job.until(lambda: "taskpick demo" in job.output)
    os.killpg(job.process.pid, signal.SIGTERM)
    job.ends_with(130)
    assert "stopped" in job.output


def test_kuberay_is_told_to_use_a_token_and_which_ray_runs(project):
    job = yaml.safe_load((project / "experiments" / "cluster" / "kuberay.yaml").read_text())
    cluster = job["spec"]["rayClusterSpec"]
    assert cluster["authOptions"] == {"mode": "token"}
    assert f"ray=={cluster['rayVersion']}" in (project / "constraints.txt").read_text().split()
