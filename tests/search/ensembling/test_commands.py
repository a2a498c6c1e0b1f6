"""`taskpick predict` and `taskpick distill`."""

import json
import shutil

import numpy as np
import pytest
from typer.testing import CliRunner

from taskpick.search.cli import model as cli
from taskpick.spaces.errors import InputError
from taskpick.trainers import load_model
from taskpick.trainers.export import student
from taskpick.trainers.statistics.metrics import score


def taskpick(*arguments):
    result = CliRunner().invoke(cli.commands, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_predict_keeps_every_row_in_order_across_batches(shipped, tmp_path, monkeypatch):
    monkeypatch.setattr(cli, "_BATCH_ROWS", 5)
    pairs = [*shipped.prepared.test.texts, ("", "fever")]
    expected = pytest.approx(load_model(shipped.folder.root).predict(pairs), abs=1e-4)
    named, bare = tmp_path / "named.jsonl", tmp_path / "bare.tsv"
    rows = [{"comment": "more words here", "other": b, "note": a} for a, b in pairs]
    named.write_text("\n".join(map(json.dumps, rows)))
    bare.write_text("".join(f"{b}\tmore words here\t{a}\n" for a, b in pairs))
    for arguments in ([named], [bare, "--text", "2", "--text", "0"]):
        printed = taskpick("predict", shipped.folder.root, *arguments)
        assert [*map(float, printed.splitlines())] == expected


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
    (copy / "rows.tsv").write_text((copy / "extra_rows.tsv").read_text())
    with pytest.raises(InputError, match="has changed since the run"):
        taskpick("distill", copy)
    with pytest.raises(InputError, match="is not in its run folder"):
        taskpick("distill", (copy / "model").rename(tmp_path / "moved"))
