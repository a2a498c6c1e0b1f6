"""Reads the list of known encoders from `encoders.toml`. Any other encoder can be used too."""

import re
import tomllib
from functools import cache
from importlib import resources
from typing import Literal

from pydantic import BaseModel

from taskpick.spaces.kinds import Kind
from taskpick.spaces.recipe import Mode, Recipe, split_revision


class Listed(BaseModel, frozen=True, extra="forbid"):
    """What is known about one checkpoint, beyond what its files say."""

    about: str
    mode: Mode
    """The mode that it was made for."""
    prompt: str | None = None
    """What its makers put before each text in that mode, where its files do not say."""
    pooling: Literal["first", "last", "mean"] | None = None
    """How its makers pool in `bi` mode, where its files do not say."""
    millions: int
    """Its parameters, in millions."""
    language: str = "en"
    domain: Literal["general", "biomedical", "clinical"] = "general"
    licence: str
    seen: tuple[str, ...] = ()
    """The catalog's sets that it was trained on, in whole or in part."""
    learned: str | None = None
    """The labelled data that it learned in full, if that is all that parts it from `base`."""
    base: str | None = None
    suits: tuple[Kind, ...] = ()
    """The kinds of target for which `checkpoints: auto` offers it."""
    tested: bool
    """Whether these weights have been run. If not, only their architecture has."""
    reference: str | None = None
    """A key of the file's references."""

    @property
    def megabytes(self) -> int:
        return 4 * self.millions


class _Listing(BaseModel, frozen=True, extra="forbid"):
    encoders: dict[str, Listed]
    seen_by_word: dict[str, tuple[str, ...]]
    references: dict[str, str]


def known_encoders() -> dict[str, Listed]:
    """Return the listed encoders by hub id."""
    return _listing().encoders


def suited_checkpoints(kind: Kind | None) -> dict[str, Listed]:
    """Give the checkpoints for a kind of target, or for any. Few are, to bound the download."""
    entries = known_encoders().items()
    return {name: each for name, each in entries if each.suits and kind in (None, *each.suits)}


def listed(checkpoint: str) -> Listed | None:
    """Look a checkpoint up as the hub would: in any case, and old ids without their owner."""
    name = split_revision(checkpoint)[0].lower()
    names = {known: (known.lower(), known.lower().partition("/")[2]) for known in known_encoders()}
    return next((known_encoders()[known] for known in names if name in names[known]), None)


def seen_sets(checkpoint: str) -> frozenset[str]:
    """Name the catalog's sets that a checkpoint was trained on. An unlisted one's name may tell."""
    if entry := listed(checkpoint):
        return frozenset(entry.seen)
    last_part = re.split(r"[/\\]", split_revision(checkpoint)[0].rstrip("/\\"))[-1]
    words = re.split(r"[^a-z0-9]+", last_part.lower())
    return frozenset(name for word in words for name in _listing().seen_by_word.get(word, ()))


def reference(checkpoint: str) -> str | None:
    """Return the BibTeX entry to cite a checkpoint by. Several checkpoints may share one."""
    entry = listed(checkpoint)
    return _listing().references[entry.reference] if entry and entry.reference else None


def listed_prompt(checkpoint: str, mode: Mode) -> str | None:
    entry = listed(checkpoint)
    return entry.prompt if entry and entry.mode == mode else None


def prompt_of(recipe: Recipe) -> str | None:
    """Return the first encoder's prompt. `None` leaves it to the checkpoint's own files."""
    return listed_prompt(recipe.encoder, recipe.mode) if recipe.prompt is None else recipe.prompt


@cache
def _listing() -> _Listing:
    file = resources.files("taskpick.spaces.encoders") / "encoders.toml"
    return _Listing(**tomllib.loads(file.read_text("utf-8")))
