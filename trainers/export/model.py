"""Loads a shipped model and predicts with it."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from taskpick.spaces.errors import InputError
from taskpick.spaces.examples import Examples, Predictions, Texts
from taskpick.spaces.kinds import KINDS
from taskpick.spaces.preprocess import preprocess
from taskpick.spaces.spec.ensemble import GroupName
from taskpick.trainers.ensembles.blend import Inputs
from taskpick.trainers.export.card import NOTHING_LEARNED
from taskpick.trainers.export.inputs import as_texts
from taskpick.trainers.export.manifest import MANIFEST, Manifest, damaged, features_file
from taskpick.trainers.features.group import FeatureGroup
from taskpick.trainers.features.groups import GROUPS
from taskpick.trainers.hardware.choice import choose_device
from taskpick.trainers.labels.table import decode
from taskpick.trainers.learners.member import load_member


class Model:
    def __init__(self, folder: str | os.PathLike[str], device: str | None = None) -> None:
        self.device = choose_device(device)
        self.folder = model_folder(Path(folder))
        self.manifest = Manifest.read(self.folder)
        self.manifest.check_files(self.folder)
        self._groups = [self._load_group(name) for name in self.manifest.features]
        paths = [self.folder / member.folder for member in self.manifest.members]
        for path in paths:
            if not path.is_dir():
                raise damaged(path, "it is missing")
        self._members = [load_member(path, self.device) for path in paths]
        if self.manifest.standing and not self.manifest.standing.learned:
            warnings.warn(f"{self.folder}: {NOTHING_LEARNED}", stacklevel=3)

    @property
    def classes(self) -> tuple[str, ...]:
        """The class or tag names, in the order of `predict_proba`'s columns."""
        return self.manifest.classes

    def rows(self, texts: Sequence[Texts]) -> Examples:
        """Give unlabelled rows with the model's classes and decoding, as `decode` takes them."""
        return self.manifest.rows(texts)

    def predict(self, pairs: Any) -> list[Any]:
        """Give each row's label, in order: a score, a class name, or a tuple with each word's tag.

        `pairs` is a DataFrame or an iterable of rows. A row is two texts, one text for
        `text_class` and `text_score`, or a list of words for `tagging`.
        """
        manifest = self.manifest
        texts = as_texts(pairs, manifest.kind, manifest.text_columns)
        return decode(self.rows(texts), self.predict_raw(texts))

    def predict_proba(self, pairs: Any) -> Any:
        """Give the probabilities of `classes` as a (rows, classes) array, for `predict`'s rows.

        A tagger gives a list with a (words, tags) array for each row.
        """
        kind = self.manifest.kind
        if KINDS[kind].label == "score":
            raise InputError(f"a {kind} model predicts scores, not classes. Use predict.")
        texts = as_texts(pairs, kind, self.manifest.text_columns)
        probabilities = self.predict_raw(texts)
        if KINDS[kind].shape == "words":
            return np.split(probabilities, np.cumsum([*map(len, texts)], dtype=np.intp))[:-1]
        return probabilities

    def predict_raw(self, texts: Sequence[Texts]) -> Predictions:
        """Give scores, or the probabilities of `manifest.classes` for each row or word."""
        return self.predict_with_members(texts)[0]

    def predict_with_members(self, texts: Sequence[Texts]) -> tuple[Predictions, list[Predictions]]:
        """Give what `predict_raw` does, and each member's own predictions."""
        texts = [preprocess(self.manifest.preprocess, row) for row in texts]
        classes = self.manifest.classes
        if not any(texts):
            nothing = np.empty((0, len(classes)) if classes else 0, dtype=np.float32)
            return nothing, [nothing] * len(self._members)
        members = [member.predict(texts) for member in self._members]
        inputs = Inputs.stack(members, [group.table(texts) for group in self._groups])
        return self.manifest.blend.predict(inputs), members

    def _load_group(self, name: GroupName) -> FeatureGroup:
        path = features_file(self.folder, name)
        try:
            return GROUPS[name].model_validate_json(path.read_bytes())
        except (FileNotFoundError, ValidationError) as error:
            raise damaged(path, "it is missing or incomplete") from error


def model_folder(given: Path) -> Path:
    """Find the model in `given`, which is its own folder or its run's."""
    for folder in (given, given / "model"):
        if (folder / MANIFEST).is_file():
            return folder.absolute()
    if (given / "spec.yaml").is_file():
        raise InputError(f"the run in {given} has no model yet. Finish it with `taskpick run`.")
    found = f"holds no {MANIFEST}" if given.is_dir() else "is not a folder"
    raise InputError(f"{given} {found}. Name a run folder, or the `model` folder inside one.")
