import csv

import pytest


@pytest.fixture
def save(tmp_path, monkeypatch):
    """Writes rows as a CSV file and returns its path. Downloads are switched off."""
    monkeypatch.setenv("TASKPICK_OFFLINE", "1")

    def save(name, rows, header=("sentence1", "sentence2", "score")):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([header, *rows])
        return path

    return save
