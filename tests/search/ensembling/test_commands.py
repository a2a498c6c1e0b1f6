"""`taskpick predict` and `taskpick distill`."""

import json
import shutil
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

from taskpick.search.analysis.scorecard import score_files
from taskpick.search.cli import model as cli
from taskpick.search.followup import predicting
from taskpick.spaces.errors import InputError
from taskpick.trainers import load_model
from taskpick.trainers.export import student
from taskpick.trainers.statistics.metrics import score


def taskpick(*arguments):
    result = CliRunner().invoke(cli.commands, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_predict_keeps_every_row_in_order_across_batches(shipped, tmp_path, monkeypatch):
    monkeypatch.setattr(predicting, "_BATCH_ROWS", 5)
    pairs = [*shipped.prepared.test.texts, ("", "fever")]
    expected = pytest.approx(load_model(shipped.folder.root).predict(pairs), abs=1e-4)
    named, bare = tmp_path / "named.jsonl", tmp_path / "bare.tsv"
    rows = [{"comment": "more words here", "other": b, "note": a} for a, b in pairs]
    named.write_text("\n".join(map(json.dumps, rows)))
    bare.write_text("".join(f"{b}\tmore words here\t{a}\n" for a, b in pairs))
    for arguments in ([named], [bare, "--text", "2", "--text", "0"]):
        printed = taskpick("predict", shipped.folder.root, *arguments)
        assert [*map(float, printed.splitlines())] == expected


@pytest.mark.parametrize(
    ("name", "content", "empty", "said"),
    [
        ("gap.csv", "note,other\nrash,pain\n,\nfever,cough\n", [1], "the header: line 1"),
        ("bare.csv", "rash,pain\nfever and a cough,a cough\nrash and pain,some pain\n", [], ""),
        ("hash.tsv", "note\tother\nrash\tpain\n#1 is pain\nfever\tcough\n", [], "the header"),
        ("top.tsv", "May\t\n\t\nnote\tother\n" + "rash\tpain\n" * 3, [], "title: line 1 ('May')"),
    ],
)
def test_predict_prints_a_line_for_every_data_row(shipped, tmp_path, name, content, empty, said):
    (tmp_path / name).write_text(content)
    result = CliRunner().invoke(
        cli.commands, ["predict", str(shipped.folder.root), str(tmp_path / name)]
    )
    lines = result.stdout.split("\n")[:-1]
    assert (len(lines), [n for n, line in enumerate(lines) if not line]) == (3, empty)
    assert said in result.stderr


AWKWARD = ["=1+1", "007", "<r>a & b</r>", "two\nlines", "a\rb", "http://localhost/x", "naïve"]


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_a_result_file_keeps_the_columns_as_text(shipped, tmp_path, suffix):
    rows = [(cell, "fever cough", "rash" * bool(n), "3") for n, cell in enumerate(AWKWARD)]
    given, out = tmp_path / "new.json", tmp_path / f"result.{suffix}"
    frame = pd.DataFrame([*rows, ("last", "", "", "")], columns=["id", "note", "other", "low"])
    frame.to_json(given, orient="records")
    taskpick("predict", shipped.folder.root, given, "--out", out)
    read = pd.read_csv if suffix == "csv" else partial(pd.read_excel, engine="calamine")
    table = read(out, dtype={"id": str})
    assert [*table] == ["id", "note", "other", "input_low", "prediction", "low", "high"]
    assert [*table.id] == ["'=1+1" if suffix == "csv" else "=1+1", *AWKWARD[1:], "last"]
    assert table.iloc[-1, 4:].isna().all()

    model = load_model(shipped.folder.root)
    expected, bound = np.array(model.predict([r[1:3] for r in rows])), model.manifest.error_bound
    for name, shift in (("prediction", 0), ("low", -bound), ("high", bound)):
        assert [*table[name][:-1]] == pytest.approx((expected + shift).clip(10, 20), abs=1e-4)


def test_a_result_that_cannot_be_written_loses_nothing(shipped, tmp_path):
    given = tmp_path / "new.csv"
    given.write_text(f"id,note,other\n{'x' * 40_000},fever,cough\n")
    for name, message in [
        ("a.txt", "ends in .csv"),
        ("new.csv", "is the file"),
        ("a.xlsx", "32,767"),
    ]:
        with pytest.raises(InputError, match=message):
            taskpick("predict", shipped.folder.root, given, "--out", tmp_path / name)
    assert [*tmp_path.iterdir()] == [given]


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_a_result_files_probabilities_can_be_scored(trained, tmp_path, suffix):
    run = trained("pair_class").with_ensemble(trials=0)
    run.ship()
    given, out = run.folder.root / "extra_rows.tsv", tmp_path / f"result.{suffix}"
    taskpick("predict", run.folder.root, given, "--out", out)
    rows = pd.read_csv(given, sep="\t")
    chances = load_model(run.folder.root).predict_proba(rows)
    printed = json.loads(taskpick("predict", run.folder.root, given, "--json"))
    assert [row["p_same"] for row in printed["rows"]] == pytest.approx(chances[:, 1], abs=1e-6)
    expected = roc_auc_score(rows.label == "same", chances[:, 1])
    assert score_files(given, out, metric="auroc").score == pytest.approx(expected, abs=2e-3)


def test_predict_prints_a_rows_tags_on_one_line(trained, tmp_path):
    run = trained("tagging").with_ensemble(trials=0)
    run.ship()
    (tmp_path / "new.conll").write_text("7 O\nrash O\ninsulin O\n\n8 O\nfever O\naspirin O\n")
    assert taskpick("predict", run.folder.root, tmp_path / "new.conll") == "O O B-drug\n" * 2


def test_the_student_imitates_the_ensemble_without_seeing_test_rows(shipped, tmp_path, monkeypatch):
    monkeypatch.setattr(student, "_MOST_NEW_PAIRS", 40)
    test, out = shipped.prepared.test, tmp_path / "student"
    extra = tmp_path / "extra.tsv"
    extra.write_text("note\tother\n" + "".join(f"{b}\t{a}\n" for a, b in [*test.texts, ("x", "y")]))
    figures = json.loads(taskpick("distill", shipped.folder.root, extra, "--out", out, "--json"))

    teacher, pupil = (
        load_model(each).predict_raw(test.texts) for each in (shipped.folder.root, out)
    )
    assert np.corrcoef(teacher, pupil)[0, 1] > 0.8
    for name, predictions, transformers in (("ensemble", teacher, 4), ("student", pupil, 1)):
        assert figures[name]["test"] == pytest.approx(score("pearson", test, predictions))
        assert figures[name]["transformers"] == transformers
    rows = len(set(shipped.prepared.search.train.texts)) + 40 + 1
    assert f"Distilled on {rows} rows" in (out / "README.md").read_text()


def test_a_tagger_can_be_distilled(trained, tmp_path):
    run = trained("tagging").with_ensemble(trials=0)
    run.ship()
    printed = taskpick("distill", run.folder.root, "--out", tmp_path / "student")
    assert "student   test Span F1 1.0000, 1 transformer(s)" in printed


def test_distill_refuses_what_would_lose_files_or_leak(shipped, tmp_path):
    with pytest.raises(InputError, match="already exists"):
        taskpick("distill", shipped.folder.root, "--out", shipped.folder.model)
    copy = shutil.copytree(shipped.folder.root, tmp_path / "run")
    spec = copy / "spec.yaml"
    spec.write_text(spec.read_text().replace("/rows.tsv", "/extra_rows.tsv"))
    with pytest.raises(InputError, match="has changed since the run"):
        taskpick("distill", copy)
    with pytest.raises(InputError, match="is not in its run folder"):
        taskpick("distill", (copy / "model").rename(tmp_path / "moved"))
