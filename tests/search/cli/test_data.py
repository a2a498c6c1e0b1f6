import json

import pytest
from typer.testing import CliRunner

from taskpick.search.cli.app import app
from taskpick.spaces.errors import InputError, RunError


@pytest.fixture
def taskpick(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TASKPICK_OFFLINE", "1")
    rows = "".join(f"[b]left {n}\x1b[0m,right {n},{n % 5},{n % 2}\n" for n in range(20))
    (tmp_path / "my: pairs.csv").write_text(f"no,Second text,score,label\n{rows}a b,c d,,\n")
    return lambda *arguments: CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def test_peek(taskpick):
    with pytest.raises(InputError, match="score, label"):
        taskpick("peek", "my: pairs.csv")
    options = ("peek", "my: pairs.csv", "--label", "score", "--text", "1", "--text", "no")
    facts = json.loads(taskpick(*options, "--json", "--all"))
    assert (facts["kind"], facts["rows"], facts["dropped"]) == ("similarity", 20, {"no label": 1})
    assert facts["examples"][19] == {"text": ["right 19", "[b]left 19\x1b[0m"], "label": 4}
    assert "right 4  |  [b]left 4\\x1b[0m" in taskpick(*options)


def test_init_writes_a_spec_that_check_accepts(taskpick, tmp_path):
    init = ("init", "my: pairs.csv", "--label", "label", "--out", "specs/a.yaml")
    taskpick(*init)
    check = ("check", "specs/a.yaml", "sources={}")
    target = json.loads(taskpick(*check, "--json"))["target"]
    assert (target["rows"], target["kind"]) == (20, "pair_class")
    assert target["text"] == ["no", "Second text"]
    assert "warning: target: Rows dropped (no label): 1." in taskpick(*check)
    with pytest.raises(InputError, match="exists already"):
        taskpick(*init)


def test_fetch_copies_from_the_mirror_and_list_shows_it(taskpick, data_dir, monkeypatch):
    taskpick("data", "fetch", "biosses", "--to", "carry")
    monkeypatch.setenv("TASKPICK_DATA_DIR", "carry")
    entries = json.loads(taskpick("data", "list", "--json"))
    assert [entry["name"] for entry in entries if entry["present"]] == ["biosses"]
    assert "GPL-3.0" in taskpick("data", "list")
    with pytest.raises(RunError, match=r"mqp: .*downloads are switched off"):
        taskpick("data", "fetch", "mqp")
