import pytest

from taskpick.spaces.catalog.entries import catalog
from taskpick.spaces.reading.read import read_examples
from taskpick.spaces.spec.data import DataReference

FILES = [(name, split) for name, entry in catalog().items() for split in entry.files]


@pytest.fixture(autouse=True)
def no_downloads(monkeypatch):
    monkeypatch.setenv("TASKPICK_OFFLINE", "1")


@pytest.mark.parametrize(("name", "split"), FILES)
def test_every_file_has_its_hash_kind_and_rows(data_dir, name, split):
    entry = catalog()[name]
    if not (data_dir / entry.files[split].path).exists():
        pytest.skip(f"{entry.files[split].path} is not in TASKPICK_DATA_DIR")
    named = read_examples(DataReference(use=name, split=split)).examples
    assert (named.kind, len(named)) == (entry.kind, entry.files[split].rows)


@pytest.mark.parametrize(("split", "rows"), [("dev", 1500), ("test", 1379)])
def test_the_original_sts_benchmark_files(data_dir, split, rows):
    path = data_dir / "stsb_original" / f"sts-{split}.csv"
    original = read_examples(DataReference(path=path)).examples
    assert len(original) == rows
    assert original.labels == read_examples(DataReference(use="stsb", split=split)).examples.labels


def test_phee_is_reduced_to_five_types(data_dir):
    classes = read_examples(DataReference(use="phee")).examples.classes
    assert {name[2:] for name in classes[1:]} == {
        "drug",
        "dosage",
        "route",
        "frequency",
        "duration",
    }
