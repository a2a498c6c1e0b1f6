"""The catalog's entries, which are data: see `catalog.toml`."""

import tomllib
from functools import cache
from importlib import resources

from pydantic import BaseModel

from taskpick.spaces.kinds import Kind


class PinnedFile(BaseModel, frozen=True, extra="forbid"):
    path: str
    """Relative to a data folder."""
    url: str
    size: int
    sha256: str
    rows: int


class HubCopy(BaseModel, frozen=True, extra="forbid"):
    id: str
    config: str
    revision: str
    splits: dict[str, tuple[str, ...]]
    """The hub's splits that make up each of the entry's."""
    rows: int


class Entry(BaseModel, frozen=True, extra="forbid"):
    about: str
    kind: Kind
    licence: str
    credit: str
    text: tuple[str | int, ...] | None = None
    label: tuple[str | int, ...] | None = None
    tags: dict[str, str] | None = None
    files: dict[str, PinnedFile] = {}
    """By split. The first is the default."""
    hub: HubCopy | None = None
    """Where the set comes from when its files are in no data folder."""

    @property
    def split_names(self) -> list[str]:
        return list(self.files or (self.hub.splits if self.hub else ()))

    @property
    def rows(self) -> int:
        """In the default split."""
        return self.hub.rows if self.hub else self.files[self.split_names[0]].rows


@cache
def catalog() -> dict[str, Entry]:
    text = resources.files("taskpick.spaces.catalog").joinpath("catalog.toml").read_text("utf-8")
    return {name: Entry(**entry) for name, entry in tomllib.loads(text).items()}
