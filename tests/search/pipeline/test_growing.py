"""Runs that grow, that start from another, and that screen a shelf. The encoder is a toy."""

import csv
import json
import runpy
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import yaml

from taskpick.search import run
from taskpick.search.store.folder import RunFolder
from taskpick.search.store.study import open_study
from taskpick.trainers import load_model

STORED = Path(__file__).parents[1] / "store" / "stored"
write_search = runpy.run_path(str(STORED / "make.py"))["write_search"]
SIMILAR = "similar: {path: similar_orders.csv, max_rows: 100}"


def records(out):
    with open_study(RunFolder(out)) as study:
        return study.records


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def test_a_run_of_format_1_grows_and_keeps_every_trial(tmp_path):
    spec = write_search(tmp_path, resources={"parallel": 1})
    out = shutil.copytree(STORED / "format-1", tmp_path / "run")
    # The stored run names its encoder by the folder in which it was made.
    made_in = str(Path(yaml.safe_load((out / "spec.yaml").read_text())["target"]["path"]).parent)
    with closing(sqlite3.connect(out / "study.db")) as study, study:
        for table in ("study_user_attributes", "trial_user_attributes"):
            change = f"UPDATE {table} SET value_json = replace(value_json, ?, ?)"
            study.execute(change, (made_in, str(tmp_path)))
    old, before = records(out), json.loads((out / "summary.json").read_text())

    grown = ["search.trials=10", "sources.dose={path: same_dose.csv, max_rows: 50}"]
    summary = run(spec, out, overrides=[*grown, "target.held_out.back={path: miscoded_orders.csv}"])

    assert (summary["format"], summary["test"]["looks"]) == (3, 2)
    assert records(out)[:6] == old and len(records(out)) == 10
    assert any("dose" in record.recipe.sources for record in records(out)[6:])
    assert before["fingerprints"].items() < summary["fingerprints"].items()
    assert list(summary["effects"]) == ["similar", "parts", "dose"]
    assert summary["held_out"]["back"]["score"] < 0
    assert records(out)[-1].provenance.settings["learning_rate"] == 3e-4
    pairs = [(row["sentence1"], row["sentence2"]) for row in read_csv(out / "first_rows.csv")]
    stored = [float(row["prediction"]) for row in read_csv(out / "test_predictions.csv")]
    assert load_model(out).predict(pairs) == pytest.approx(stored[: len(pairs)], abs=1e-4)


@pytest.mark.slow
def test_a_removed_source_leaves_the_model_and_keeps_its_effect(tmp_path):
    pins = [{"sources": ["parts"]}, {"sources": ["parts", "similar"]}]
    spec, out = write_search(tmp_path, pins=pins, search={"trials": 0}), tmp_path / "run"
    first = run(spec, out)
    # No trial is without sources, so that baseline was trained for the table.
    baselines = {each["name"]: each for each in first["baselines"]}
    assert baselines["no sources"]["trial"] is None
    for name in ("recommended recipe", "no sources", "untrained encoder"):
        lead = baselines[name]["lead"]
        assert lead["mean"] == pytest.approx(
            first["test"]["score"] - baselines[name]["test"]["score"]
        )

    both = "encoders=[{name: ./encoder, mode: bi}, {name: ./encoder, mode: cross}]"
    summary = run(spec, out, overrides=["pins=[]", f"sources={{{SIMILAR}}}", both])
    assert len(records(out)) == 3
    assert "parts" not in summary["best"]["sources"]
    assert summary["ensemble"]["chosen"]["trials"] == [2]
    assert "has left the spec" in summary["effects"]["parts"]["note"]


@pytest.mark.slow
def test_more_labels_keep_the_old_test_rows_sealed(tmp_path):
    spec = write_search(tmp_path, target={"path": "labels.csv", "folds": 2}, search={"trials": 4})
    rows = read_csv(tmp_path / "test.csv")
    write_csv(tmp_path / "labels.csv", rows[:150])
    old = run(spec, tmp_path / "old")
    write_csv(tmp_path / "labels.csv", rows)
    run(spec, tmp_path / "new", from_run=tmp_path / "old")

    tested = [
        {row["row"] for row in read_csv(tmp_path / name / "test_predictions.csv")}
        for name in ("old", "new")
    ]
    assert tested[0] < tested[1]
    assert all(int(row) >= 150 for row in tested[1] - tested[0])
    leader = (old["findings"]["recommended"]["trials"] or old["ensemble"]["chosen"]["trials"])[0]
    first, was = records(tmp_path / "new")[0], records(tmp_path / "old")[leader]
    assert (first.recipe, first.seed) == (was.recipe, was.seed)
    assert sum(run(spec, tmp_path / "new")["trials"].values()) == 4


@pytest.mark.slow
def test_shuffled_labels_say_that_nothing_was_learned(tmp_path):
    spec = write_search(tmp_path)
    rows = read_csv(tmp_path / "train.csv")
    scores = np.random.default_rng(0).permutation([row["score"] for row in rows])
    write_csv(tmp_path / "train.csv", [r | {"score": s} for r, s in zip(rows, scores, strict=True)])
    summary = run(spec, tmp_path / "run")
    assert summary["findings"]["answer"].startswith("Nothing was learned")
    assert "Recommended" not in summary["findings"]["answer"]
    assert len(summary["ensemble"]["chosen"]["trials"]) == 1


@pytest.mark.slow
def test_a_large_shelf_is_screened_once(tmp_path):
    spec = write_search(tmp_path, sources="shelf", search={"trials": 6, "shortlist": 3})
    rows = read_csv(tmp_path / "similar_orders.csv")
    (tmp_path / "shelf").mkdir()
    for number in range(20):
        write_csv(tmp_path / "shelf" / f"part{number}.csv", rows[number::20])
    summary = run(spec, tmp_path / "run")

    shortlist = summary["screening"]["shortlist"]
    assert list(summary["effects"]) == shortlist and len(shortlist) == 3
    trials = records(tmp_path / "run")
    assert set(trials[0].recipe.sources) == set(summary["screening"]["first"]["encoder-bi"])
    assert {each.recipe.training.mixing for each in trials} == {"merged"}
    assert len(yaml.safe_load((tmp_path / "run" / "spec.yaml").read_text())["sources"]) == 20
    extended = run(spec, tmp_path / "run", overrides=["search.trials=7"])
    assert extended["screening"] == summary["screening"]
    assert records(tmp_path / "run")[:6] == trials
