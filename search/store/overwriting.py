"""Refuses an output that would take the place of a file which a spec or a run reads."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from taskpick.search.store.folder import RunFolder
from taskpick.search.store.opening import stored_spec
from taskpick.spaces.errors import InputError
from taskpick.spaces.spec.data import DataReference
from taskpick.spaces.spec.model import Spec
from taskpick.spaces.spec.section import Section

PathLike = str | os.PathLike[str]


def refuse_overwrite(out: PathLike, *reads: PathLike | Spec, option: str = "--out") -> None:
    """Raise `InputError` if writing the file or folder `out` would lose something that is read.

    Each of `reads` is a spec, or a file or folder that the command reads. A run folder, or a model
    inside one, stands for the run's own files and for all that its spec names. So does any run
    folder in which `out` lies. Only a run's report may be written again.
    """
    out = Path(out)
    if not out.exists():
        return
    for path in (*_paths(reads), *_of_run_around(out)):
        if path.exists() and (lies_in(out, path) or lies_in(path, out)):
            raise InputError(
                f"{option}: writing {out} would overwrite {'it' if out.samefile(path) else path}"
                f", which is read as input or belongs to a run. Give another {option}."
            )


def lies_in(inner: Path, outer: Path) -> bool:
    """Tell whether `inner` is the existing file or folder `outer` or part of it, by any name."""
    around = (inner, *inner.resolve().parents)
    return outer.exists() and any(each.exists() and outer.samefile(each) for each in around)


def files_named(spec: Spec) -> Iterator[Path]:
    """List the files and folders that a spec reads: data, word lists and encoders."""
    yield from _paths_within(spec)
    yield from filter(Path.is_absolute, map(Path, spec.encoder_names))


def _paths(reads: Iterable[PathLike | Spec]) -> Iterator[Path]:
    for each in reads:
        if isinstance(each, Spec):
            yield from files_named(each)
            continue
        yield from _of_run_around(Path(each))
        if not RunFolder(Path(each)).study.exists():
            yield Path(each)


def _of_run_around(path: Path) -> Iterator[Path]:
    for folder in map(RunFolder, (path, *path.resolve().parents)):
        if folder.study.exists():
            yield from (each for each in folder.contents if each != folder.report)
            if folder.spec.exists():
                yield from files_named(stored_spec(folder))


def _paths_within(value: object) -> Iterator[Path]:
    if isinstance(value, Path):
        yield value
    elif isinstance(value, Section | Mapping | tuple):
        for part in value if isinstance(value, tuple) else dict(value).values():
            yield from _paths_within(part)
    if isinstance(value, DataReference) and value.hub:
        yield Path(value.hub)  # It may be a folder.
