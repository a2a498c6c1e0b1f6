from taskpick.search.pipeline.run_data import read_data
from taskpick.search.store.folder import RunFolder
from taskpick.search.store.opening import save_spec
from taskpick.spaces.demo.sample import write_sample
from taskpick.spaces.spec.load import load_spec


def test_a_run_keeps_the_default_sources_that_it_began_with(tmp_path):
    write_sample(tmp_path)
    spec = load_spec({"target": tmp_path / "note_style.csv", "search": {"screen": "always"}})
    folder = RunFolder(tmp_path / "run")
    assert not read_data(spec, folder).prepared.spec.sources
    folder.root.mkdir()
    save_spec(spec, folder)  # With the six sources for pairs, as ce30adb stored any target's.
    assert len(read_data(spec, folder).prepared.spec.sources) == 6
