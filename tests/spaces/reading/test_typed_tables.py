import datasets
import pandas
import pytest

from taskpick.spaces.errors import InputError
from taskpick.spaces.reading.read import read_examples
from taskpick.spaces.spec.data import DataReference


@pytest.fixture
def dataset():
    columns = {"premise": list("abc"), "hypothesis": list("xyz"), "label": [1, -1, 0]}
    names = datasets.ClassLabel(names=["same", "other"])
    return datasets.Dataset.from_dict(columns).cast_column("label", names)


@pytest.mark.parametrize("form", ["memory", "folder", "splits", "parquet"])
def test_class_names_and_hidden_labels(dataset, tmp_path, form):
    path = tmp_path / "saved"
    writers = {
        "folder": dataset.save_to_disk,
        "splits": datasets.DatasetDict(test=dataset.select([0]), train=dataset).save_to_disk,
        "parquet": dataset.to_parquet,
    }
    if form in writers:
        writers[form](str(path))
    reading = read_examples(DataReference.model_validate(path if form in writers else dataset))
    assert reading.examples.texts == [("a", "x"), ("c", "z")]
    assert reading.examples.labels == ["other", "same"]
    assert reading.dropped == {"no label": 1}


def test_a_hub_repository_with_a_config_and_pooled_splits(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    repository = tmp_path / "repository"
    for split in ("train", "test"):
        dataset.to_parquet(str(repository / f"{split}.parquet"))
    (repository / "README.md").write_text(
        "---\nconfigs:\n- config_name: pairs\n  data_files:\n"
        "  - {split: train, path: train.parquet}\n  - {split: test, path: test.parquet}\n---\n"
    )
    keys = {"hub": str(repository), "config": "pairs"}
    assert len(read_examples(DataReference(**keys, split=("train", "test"))).examples) == 4
    with pytest.raises(InputError, match=r"no split 'tests'\. Did you mean 'test'"):
        read_examples(DataReference(**keys, split="tests"))


def test_tags_are_named():
    tags = datasets.List(datasets.ClassLabel(names=["O", "B-drug"]))
    dataset = datasets.Dataset.from_dict({"tokens": [["a", "b"]], "ner_tags": [[0, 1]]})
    reading = read_examples(DataReference(data=dataset.cast_column("ner_tags", tags)))
    assert reading.examples.labels == [("O", "B-drug")]


def test_a_dataframe_keeps_its_text_and_drops_missing_labels():
    frame = pandas.DataFrame({"text": ["NA", "007", "x"], "label": [1, None, 0]}, index=[7, 3, 5])
    examples = read_examples(DataReference(data=frame)).examples
    assert (examples.texts, examples.labels) == ([("NA",), ("x",)], ["1", "0"])


def test_offline_a_cached_hub_set_is_read_and_nothing_is_counted(dataset, tmp_path, monkeypatch):
    counted, load = [], datasets.load_dataset

    def watched(*names, **keys):
        counted.append(datasets.config.HF_UPDATE_DOWNLOAD_COUNTS)
        return load(*names, **keys)

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", True)
    monkeypatch.setattr(datasets, "load_dataset", watched)
    monkeypatch.setenv("TASKPICK_OFFLINE", "1")
    with pytest.raises(InputError, match="downloads are switched off"):
        read_examples(DataReference(hub="wardpairs"))
    dataset.to_parquet(str(tmp_path / "wardpairs" / "train.parquet"))
    read_examples(DataReference(hub=str(tmp_path / "wardpairs")))
    assert len(read_examples(DataReference(hub="wardpairs")).examples) == 2
    assert counted and not any(counted)


def test_a_hub_set_is_read_at_its_revision(dataset, monkeypatch):
    def load(name, config, revision):
        return {"train": dataset.select([0] if revision == "v1" else [0, 2])}

    monkeypatch.setattr(datasets, "load_dataset", load)
    assert len(read_examples(DataReference(hub="ward/pairs", revision="v1")).examples) == 1
