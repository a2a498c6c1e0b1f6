"""Reading a spec from YAML or a mapping, and writing it back."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import BaseModel, ValidationError

from taskpick.spaces.errors import InputError
from taskpick.spaces.spec.encoders import Encoder
from taskpick.spaces.spec.model import Spec
from taskpick.spaces.spec.problems import reference_problems, validation_problems

SpecLike = Spec | Mapping[str, Any] | str | os.PathLike[str]


def load_spec(spec: SpecLike, overrides: Sequence[str] = ()) -> Spec:
    """A checked spec with absolute paths, or one error that lists everything wrong with it."""
    if isinstance(spec, Spec | Mapping):
        where, base, content = "the spec", Path.cwd(), _plain(spec)
    else:
        where, base, content = str(spec), Path(spec).absolute().parent, _read_yaml(Path(spec))
    for override in overrides:
        _apply(override, content)

    problems = reference_problems(content)
    try:
        checked = Spec.model_validate(content)
    except ValidationError as error:
        problems = validation_problems(error, content) + problems
    if problems:
        count = f"{len(problems)} problem{'s' * (len(problems) > 1)}"
        raise InputError(f"{where} has {count}:" + "".join(f"\n  {line}" for line in problems))
    anchored: Spec = _anchor(checked, base)
    return anchored


def dump_spec(spec: Spec) -> dict[str, Any]:
    """JSON values that load back as the same spec, with the run-wide defaults spelled out."""
    # In the other sections, leaving a key out means "inherit", so it has to stay out.
    spelled_out = {"search", "ensemble", "resources", "tracking"}
    complete = spec.model_copy(update=dict(spec))
    given = complete.model_dump(mode="json", exclude_unset=True)
    return given | complete.model_dump(mode="json", include=spelled_out)


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        raw = path.read_bytes()
        text = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        is_mapping = isinstance(yaml.compose(text, yaml.SafeLoader), yaml.MappingNode)
        content = OmegaConf.to_container(OmegaConf.create(text), resolve=True) if is_mapping else 0
    except OSError as error:
        raise InputError(
            f"{path}: cannot read the spec ({error.strerror}). `taskpick init FILE` writes one."
        ) from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: byte {error.start} is not UTF-8. Save it as UTF-8.") from error
    except (yaml.YAMLError, OmegaConfBaseException) as error:
        cause = str(error).replace('in "<unicode string>", ', "at ")
        raise InputError(f"{path} is not valid YAML: {cause}") from error
    if not isinstance(content, dict):
        raise InputError(
            f"{path} is not a spec: it must be YAML with a `target:` key. "
            "If it is your data, `taskpick init FILE` writes a spec for it."
        )
    return {str(key): value for key, value in content.items()}


def _plain(value: Any) -> Any:
    """A copy made of dicts and lists. Leaves, such as a DataFrame, are shared."""
    if isinstance(value, BaseModel):
        return {key: _plain(item) for key, item in value if key in value.model_fields_set}
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return [*map(_plain, value)] if isinstance(value, list | tuple) else value


def _apply(override: str, content: dict[str, Any]) -> None:
    path, equals, text = override.partition("=")
    if not (path and equals):
        raise InputError(f"{override!r} is not an override. Write it as in search.trials=48.")
    try:
        parsed: Any = OmegaConf.to_container(OmegaConf.from_dotlist([f"v={text}"]), resolve=True)
    except (yaml.YAMLError, OmegaConfBaseException) as error:
        raise InputError(f"{path}: {text!r} is not a YAML value. Put it in quotes.") from error
    *parents, last = path.split(".")
    node: Any = content
    for part in parents:
        key = _key_in(node, part, path)
        if isinstance(node, dict) and node.get(key) is None:
            node[key] = {}
        node = node[key]
    node[_key_in(node, last, path)] = parsed["v"]


def _key_in(node: Any, part: str, path: str) -> str | int:
    if isinstance(node, dict):
        return part
    if isinstance(node, list) and part.isdigit() and int(part) < len(node):
        return int(part)
    found = f"a list of {len(node)}, counted from 0" if isinstance(node, list) else repr(node)
    raise InputError(
        f"{path}: there is no {part!r} to set, because the spec has {found} there. "
        "Override the whole value instead."
    )


def _anchor(value: Any, base: Path) -> Any:
    """`value` with each path in it made absolute."""
    if isinstance(value, Path):
        return Path(os.path.normpath(base / value.expanduser()))
    if isinstance(value, Encoder):
        name, *fused = (_anchor_encoder(each, base) for each in (value.name, *value.fuse))
        return value.model_copy(update={"name": name, **({"fuse": tuple(fused)} if fused else {})})
    if isinstance(value, BaseModel):
        given = value.model_fields_set
        return value.model_copy(update={k: _anchor(v, base) for k, v in value if k in given})
    if isinstance(value, dict):
        return {key: _anchor(item, base) for key, item in value.items()}
    return tuple(_anchor(item, base) for item in value) if isinstance(value, tuple) else value


def _anchor_encoder(name: str, base: Path) -> str:
    folder = _anchor(Path(name), base)
    return str(folder) if folder.is_dir() or name.startswith((".", "~")) else name
