"""The manual's links, specs, commands and Python."""

import csv
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer
import yaml

from taskpick.search.cli.app import app
from taskpick.spaces.demo.sample import write_sample
from taskpick.spaces.spec.load import load_spec

PROJECT = Path(__file__).parents[1]
PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(page):
    lines = (line for block in blocks(page, "sh") for line in block.splitlines())
    found = (line.partition(">")[0] for line in lines if line.startswith("taskpick "))
    return [shlex.split(line, comments=True)[1:] for line in found]


@every_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings}


def test_every_spec_shown_is_valid():
    specs = [yaml.safe_load(block) for page in PAGES for block in blocks(page, "yaml")]
    assert len([load_spec({"target": "rows.csv"} | spec) for spec in specs]) >= 4


def test_every_command_shown_parses():
    shown = [words for page in PAGES for words in commands(page)]
    for words in shown:
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            command, words = command.commands[words[0]], words[1:]
        command.make_context("taskpick", words)
    assert len(shown) > 10


@pytest.mark.slow
def test_the_readmes_commands_work_on_a_file_of_ones_own(tmp_path, tiny_encoder, data_dir):
    write_sample(tmp_path / "sample")
    shutil.copy(tmp_path / "sample" / "train.csv", tmp_path / "pairs.csv")
    shutil.copy(tmp_path / "sample" / "test.csv", tmp_path / "new.csv")
    brief = [f"encoders=[{tiny_encoder}]", "search.trials=2", "training.source_steps=10"]
    printed = {}
    # The demo and the UI have tests of their own.
    for words in (each for each in commands(PAGES[0]) if each[0] not in ("demo", "ui")):
        command = [Path(sys.executable).with_name("taskpick"), *words, *brief * (words[0] == "run")]
        printed[words[0]] = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert "Test Pearson" in printed["run"]
    assert len([float(line) for line in printed["predict"].splitlines()]) == 300


@pytest.mark.slow
def test_the_python_examples_run(tmp_path):
    write_sample(tmp_path)
    script = "\n".join(blocks(PROJECT / "docs" / "python.md", "python"))
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    effect, prediction, recommended = printed.splitlines()
    assert "'verdict'" in effect and 0 <= float(prediction.strip("[]")) <= 5
    assert "'stsb': True" in recommended


@pytest.mark.slow
def test_the_second_week_runs_on_real_data(tmp_path, data_dir):
    page = PROJECT / "docs" / "second-week.md"
    (tmp_path / "terms.yaml").write_text(blocks(page, "yaml")[0])
    (tmp_path / "new.csv").write_text("id,first,second\n007,chest pain,angina\n008,cough,gout\n")
    answers = {}
    # The UI has a test of its own.
    for words in (each for each in commands(page) if each[0] != "ui"):
        command = [Path(sys.executable).with_name("taskpick"), *words, "--json"]
        printed = subprocess.check_output(command, cwd=tmp_path, text=True)
        answers.setdefault(words[0], []).append(json.loads(printed))

    first, grown, more = answers["run"]
    assert set(grown["effects"]) - set(first["effects"]) == {"mqp"}
    assert answers["compare"][0]["n"] == more["test"]["n"] > first["test"]["n"]
    (scored,) = answers["evaluate"]
    assert scored["leaked"] >= more["audit"]["target"]["splits"]["train"]["rows"]
    assert scored["low"] < scored["score"] < scored["high"]
    rows = list(csv.DictReader((tmp_path / "scored.csv").read_text("utf-8-sig").splitlines()))
    assert [row["id"] for row in rows] == ["007", "008"]
    assert all(float(row["low"]) <= float(row["prediction"]) <= float(row["high"]) for row in rows)
    assert {"curve.pdf", "effects.tex", "methods.md"} <= {
        path.name for path in (tmp_path / "paper").iterdir()
    }
