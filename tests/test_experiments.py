"""The files under experiments/ that no test can run."""

import shlex

import yaml

from taskpick.spaces.spec.load import load_spec


def test_the_kuberay_jobs_command_is_a_valid_search(project):
    job = yaml.safe_load((project / "experiments" / "cluster" / "kuberay.yaml").read_text())
    _, _, spec, *overrides, _, _ = shlex.split(job["spec"]["entrypoint"])
    assert load_spec(project / spec.removeprefix("/opt/taskpick/"), overrides).resources.gpus > 0


def test_the_dockerfile_copies_files_that_exist(project):
    lines = (project / "experiments" / "cluster" / "Dockerfile").read_text().splitlines()
    copied = [name for line in lines if line.startswith("COPY") for name in line.split()[1:-1]]
    assert copied and all([*project.glob(name)] for name in copied)
