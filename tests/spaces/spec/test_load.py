import pytest
import yaml

from taskpick.spaces.errors import InputError
from taskpick.spaces.spec.load import dump_spec, load_spec


@pytest.fixture
def load(tmp_path):
    def load(text, *overrides, encoding="utf-8"):
        (tmp_path / "spec.yaml").write_text(text, encoding=encoding)
        return load_spec(tmp_path / "spec.yaml", overrides)

    return load


def problems(load, text, *overrides):
    with pytest.raises(InputError) as caught:
        load(text, *overrides)
    return [line.strip() for line in str(caught.value).splitlines()]


def test_only_the_target_is_required(load):
    spec = load("target: {path: a.csv}")
    assert list(spec.sources) == ["stsb", "sick", "rqe", "mqp", "snli", "phee"]


def test_paths_and_encoder_folders_are_relative_to_the_spec(load, tmp_path):
    (tmp_path / "mine").mkdir()
    spec = load(
        "target: {path: a.csv, test: {path: sub/../b.csv}}\n"
        "sources: {x: {path: x.csv}}\nencoders: [mine, org/model]"
    )
    assert spec.target.test.path == tmp_path / "b.csv"
    assert spec.sources["x"].path == tmp_path / "x.csv"
    assert [encoder.name for encoder in spec.encoders] == [str(tmp_path / "mine"), "org/model"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_exponents_are_numbers_in_any_encoding(load, encoding):
    spec = load("target: {path: é.csv}\nranges: {learning_rate: [2e-5, 1e-4]}", encoding=encoding)
    assert spec.ranges["learning_rate"] == (2e-5, 1e-4)
    assert spec.target.path.name == "é.csv"


def test_all_problems_come_at_once_with_the_nearest_name(load):
    found = problems(
        load,
        """
        target: {path: a.csv, lable: score}
        sources: {stsb: {use: stsb, max_row: 5}}
        encoders: [{name: x, mode: bii}]
        ranges: {epoch: [1, 2], warmup: {low: 0.1, hihg: 0.2}, batch_size: [8, 0]}
        pins: [{sources: [stsbb]}]
        search: {trials: -1}
        serch: {}
        """,
    )
    assert sorted(found[1:]) == [
        "encoders.0.mode: 'bii' is not allowed. Did you mean 'bi'?",
        "pins.0.sources: 'stsbb' is not one of the sources. Did you mean 'stsb'?",
        "ranges.batch_size: found 0, but it should be greater than 0.",
        "ranges.epoch: not a training setting. Did you mean 'epochs'?",
        "ranges.warmup.high: is required. Add it.",
        "ranges.warmup.hihg: unknown key. Did you mean 'high'?",
        "search.trials: found -1, but it should be greater than or equal to 0.",
        "serch: unknown key. Did you mean 'search'?",
        "sources.stsb.max_row: unknown key. Did you mean 'max_rows'?",
        "target.lable: unknown key. Did you mean 'label'?",
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "is not a spec"),
        ("a,b,1\nc,d,2", "is not a spec"),
        ("target: {path: a}\ntarget: {path: b}", "duplicate key"),
        ("target: [", "not valid YAML"),
        ("search: {}", "target: is required"),
        ("target: a.csv\nsearch: 3", "takes keys, as in {trials: ...}"),
        ("target: {path: a}\nsources: [stbs]", "Did you mean 'stsb'"),
        ("target: {path: a}\nencoders: [a/x, b/x]", "both be shown as 'x-cross'"),
        ("target: {path: a}\npins: [{name: p}, {name: p}]", "2 pins are named 'p'"),
        ("target: {path: a}\nranges: {epochs: {low: 3, high: 1}}", "must be below high"),
        ("target: {path: a}\nranges: {epochs: [1]}\ntraining: {epochs: 2}", "also fixed"),
    ],
)
def test_bad_specs_are_refused(load, text, expected):
    assert expected in "\n".join(problems(load, text))


def test_overrides_reach_into_sections_and_lists(load):
    spec = load(
        "target: {path: a}\nencoders: [{name: x}]",
        "search.trials=7",
        "encoders.0.mode=bi",
        "training.learning_rate=1e-5",
        "sources=[rqe]",
    )
    assert (spec.search.trials, spec.encoders[0].mode) == (7, "bi")
    assert (spec.training.learning_rate, list(spec.sources)) == (1e-5, ["rqe"])


@pytest.mark.parametrize("override", ["trials", "encoders.3.mode=bi", "target.path.x=1"])
def test_bad_overrides_are_named(load, override):
    [message] = problems(load, "target: {path: a}\nencoders: [x]", override)
    assert override.partition("=")[0] in message


def test_settings_are_layered_and_survive_a_dump(load):
    spec = load(
        """
        target: {path: a}
        training: {batch_size: 4, epochs: 1, warmup: 0.2}
        encoders: [{name: x, training: {epochs: 2, warmup: 0.3}}]
        pins: [{sources: [rqe, stsb], training: {warmup: 0.4}}]
        """
    )
    for each in (spec, load(yaml.safe_dump(dump_spec(spec), sort_keys=False)), load_spec(spec)):
        recipe = each.pinned_recipe(each.pins[0])
        training = recipe.training
        assert (training.batch_size, training.epochs, training.warmup) == (4, 2, 0.4)
        assert recipe.sources == ("stsb", "rqe")


def multiplying(step, order=1):
    lines = [f"a{n + 1}: {step.replace('@', f'a{n}')}\n" for n in range(12)]
    return "".join(["a0: x\n", *lines][::order]) + "target: t.csv"


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        ("target: " + "[" * 100 + "]" * 100, (), "nested more than 20 deep, which is the limit"),
        (multiplying('"${@}${@}${@}${@}"'), (), "expand past 1,048,576 characters"),
        (multiplying('"${.@}${.@}${.@}${.@}"', -1), (), "expand past"),
        (multiplying('["${@}", "${@}", "${@}"]'), (), "expand past"),
        ('target: "' + "${a:" * 99 + "}" * 99 + '"', (), "more than 20 ${...}, the limit"),
        ("target: a", ["pins=" + "[" * 100 + "]" * 100], "pins: nested more than 20 deep"),
        ("target: a", ["a." * 2000 + "b=1"], "nested more than 20 deep"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_limits_are_named(load, text, overrides, message):
    assert message in "".join(problems(load, text, *overrides))


def test_a_mapping_has_limits_too():
    endless, wide = {}, ["x"]
    endless["target"] = endless
    for _ in range(12):
        wide = [wide] * 9
    with pytest.raises(InputError, match="nested more than 20 deep"):
        load_spec(endless)
    with pytest.raises(InputError, match="more than 100,000 values"):
        load_spec({"target": "a.csv", "pins": wide})


def test_references_within_the_limits_are_filled_in(load, monkeypatch):
    monkeypatch.setenv("WARD", "icu")
    spec = load(
        "target: {path: '${oc.env:WARD}.csv', test: {path: 'new_${..path}'}}\n"
        "sources: {old: {path: 'old_${target.test.path}'}}"
    )
    assert spec.sources["old"].path.name == "old_new_icu.csv"
