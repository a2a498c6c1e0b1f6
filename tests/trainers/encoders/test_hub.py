"""Finding a hub's encoder: in a data folder, in the hub's cache, and with no network."""

import shutil

import huggingface_hub
import pytest

from taskpick.spaces.errors import InputError
from taskpick.spaces.spec.encoders import Encoder
from taskpick.trainers.encoders.defaults import fetchable
from taskpick.trainers.encoders.files import copy_to_mirror, locate, revision_of

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture
def offline(monkeypatch):
    def go():
        monkeypatch.setenv("TASKPICK_OFFLINE", "1")
        for request in ("list_repo_files", "snapshot_download"):
            monkeypatch.setattr(huggingface_hub, request, lambda *_, **__: pytest.fail("online"))

    return go


@pytest.fixture
def empty_cache(monkeypatch, tmp_path):
    def use():
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        return tmp_path / "hub"

    return use


def as_auto_model_caches(snapshot, cache):
    """Only the transformer's and the tokenizer's files, and no list of the others."""
    repository = cache / snapshot.parents[1].name
    copy = repository / "snapshots" / snapshot.name
    copy.mkdir(parents=True)
    for name in ("config.json", "model.safetensors", "vocab.txt"):
        (copy / name).symlink_to(snapshot / name)
    shutil.copytree(snapshot.parents[1] / "refs", repository / "refs")
    return copy


def test_offline_a_cached_encoder_loads_and_no_other_is_downloaded(tiny_encoder, offline):
    folder = locate(tiny_encoder)
    offline()
    assert locate(tiny_encoder) == folder == locate(f"{tiny_encoder}@{revision_of(folder)}")
    for name in ("some/encoder", f"{tiny_encoder}@v9"):
        with pytest.raises(InputError, match=r"downloads are switched off.*taskpick fetch"):
            locate(name)


def test_a_data_folder_comes_first_and_keeps_the_revision(
    tiny_encoder, offline, empty_cache, tmp_path, monkeypatch
):
    revision = revision_of(locate(tiny_encoder))
    names = (tiny_encoder, f"{tiny_encoder}@{revision}")
    copies = [copy_to_mirror(name, tmp_path / "data") for name in names]
    offline(), empty_cache()
    monkeypatch.setenv("TASKPICK_DATA_DIR", str(tmp_path / "data"))
    assert [locate(name) for name in names] == copies
    assert len(revision) == 40 and [*map(revision_of, copies)] == [revision, revision]


def test_a_default_that_cannot_be_fetched_is_skipped(tiny_encoder, offline):
    locate(tiny_encoder), offline()
    there, absent = Encoder(name=tiny_encoder), Encoder(name="some/encoder")
    found, [warning] = fetchable([absent, there])
    assert found == (there,) and "some/encoder" in warning
    with pytest.raises(InputError, match="None of the default encoders"):
        fetchable([absent])


def test_offline_a_copy_that_may_be_partial_loads_with_a_warning(
    tiny_encoder, offline, empty_cache
):
    copy = as_auto_model_caches(locate(tiny_encoder), empty_cache())
    offline()
    with pytest.warns(UserWarning, match="may lack sentence-transformers' settings"):
        assert locate(tiny_encoder) == copy


@pytest.mark.slow
def test_a_copy_that_auto_model_cached_gets_its_pooling(empty_cache, offline):
    copy = as_auto_model_caches(locate(MINILM), empty_cache())
    assert locate(MINILM) == copy and (copy / "modules.json").is_file()
    (copy / "1_Pooling" / "config.json").unlink()
    offline()
    with pytest.raises(InputError, match=r"lacks 1_Pooling/config\.json"):
        locate(MINILM)
