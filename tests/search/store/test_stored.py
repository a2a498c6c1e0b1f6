"""What an earlier release stored still opens. `stored/make.py` made these folders."""

import csv
import json
import shutil
from pathlib import Path

import pytest

from taskpick.search.store.folder import RunFolder
from taskpick.search.store.summary import FinishedRun, Summary
from taskpick.spaces.errors import InputError
from taskpick.trainers import load_model

STORED = Path(__file__).with_name("stored")


@pytest.fixture(params=[1, 2])
def stored(request, tmp_path):
    return shutil.copytree(STORED / f"format-{request.param}", tmp_path / "run")


def read_csv(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_the_leaderboard_and_report_open(stored, cli):
    assert cli("leaderboard", stored, "--csv").stdout == (stored / "trials.csv").read_text()
    score = json.loads((stored / "summary.json").read_text())["test"]["score"]
    cli("report", stored)
    assert f"sealed test set is {score:.3f}" in (stored / "report.html").read_text()


def test_the_model_predicts_what_it_did(stored):
    pairs = [(row["sentence1"], row["sentence2"]) for row in read_csv(stored / "first_rows.csv")]
    then = [float(row["prediction"]) for row in read_csv(stored / "test_predictions.csv")]
    assert load_model(stored).predict(pairs) == pytest.approx(then[: len(pairs)], abs=1e-4)


@pytest.mark.parametrize(
    ("file", "load"),
    [("summary.json", lambda run: Summary.load(RunFolder(run))), ("model/model.json", load_model)],
)
def test_a_newer_format_is_refused(stored, file, load):
    (stored / file).write_text(json.dumps({"format": 99}))
    with pytest.raises(InputError, match=r"has format 99.*Upgrade taskpick"):
        load(stored)


@pytest.mark.parametrize("file", ["summary.json", "details.json"])
@pytest.mark.parametrize("content", ["", '{"format": 1', "[]", '{"format": 1}'])
def test_a_damaged_file_is_named_with_what_to_do(stored, file, content):
    (stored / file).write_text(content)
    with pytest.raises(
        InputError, match=f"{file} is missing or damaged. Repeat the `taskpick run`"
    ):
        FinishedRun.load(RunFolder(stored))
