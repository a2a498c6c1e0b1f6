"""Loads a shipped model and predicts with it."""

import copy
import os
import warnings
from collections.abc import Mapping, Sequence
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import ValidationError

from taskpick.spaces.errors import InputError
from taskpick.spaces.examples import Examples, Predictions, Texts
from taskpick.spaces.kinds import KINDS, names_in
from taskpick.spaces.preprocess import preprocess
from taskpick.spaces.spec.ensemble import GroupName
from taskpick.trainers.ensembles.blend import Inputs
from taskpick.trainers.export.card import NOTHING_LEARNED
from taskpick.trainers.export.entities import entities_in, note_rows
from taskpick.trainers.export.evidence import find_evidence
from taskpick.trainers.export.inputs import Row, as_rows
from taskpick.trainers.export.manifest import MANIFEST, Manifest, damaged, features_file
from taskpick.trainers.features.group import FeatureGroup
from taskpick.trainers.features.groups import GROUPS
from taskpick.trainers.hardware.choice import choose_device
from taskpick.trainers.labels.table import decode, label_type
from taskpick.trainers.learners.member import load_member

PREDICTION, ENTITIES, EVIDENCE = "prediction", "entities", "evidence"


class Reading(NamedTuple):
    """Holds what a model made of one row."""

    row: Row
    pieces: list[Texts]
    """What the members read: the row, a raw note's sentences, or nothing if there is no text."""
    label: Any
    outputs: Predictions
    """For all the pieces, end to end."""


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
        self.members = [load_member(path, self.device) for path in paths]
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
        """Give each row's label, in order, or `None` for a row with no text.

        `pairs` is a DataFrame or an iterable of rows. A row is two texts or one, and its label is
        a score, a class name or a tuple of class names. A tagger gives a tuple of tags for a list
        of words, and a list of `Entity` for a raw text.
        """
        return [each.label for each in self.read(self.as_rows(pairs))]

    def predict_proba(self, pairs: Any) -> Any:
        """Give the probabilities of `classes` as a (rows, classes) array, for `predict`'s rows.

        A row with no text has NaN. A tagger gives a list with a (words, tags) array for each row.
        """
        kind = self.manifest.kind
        if KINDS[kind].is_score:
            raise InputError(f"a {kind} model predicts scores, not classes. Use predict.")
        found = [each.outputs for each in self.read(self.as_rows(pairs))]
        if KINDS[kind].shape == "words":
            return found
        table = np.full((len(found), len(self.classes)), np.nan, np.float32)
        for row, outputs in zip(table, found, strict=True):
            if len(outputs):
                row[:] = outputs[0]
        return table

    def answer(self, rows: Any, *, explain: bool = False) -> list[dict[str, Any]]:
        """Give a mapping for each of `predict`'s rows, with all that the model has to say of it.

        It holds `prediction` with `low` and `high`, or with `p_CLASS` for each class. For a
        tagger's raw text it holds `entities`. `explain` adds `evidence`, the passage that most
        drove the prediction.
        """
        return self.describe(self.read(self.as_rows(rows)), explain=explain)

    def read(self, rows: Sequence[Row], outputs: Predictions | None = None) -> list[Reading]:
        """Predict rows that have been checked and cleaned, or decode their known `outputs`."""
        notes = {
            at: note_rows(row, whole=self.manifest.whole_notes)
            for at, row in enumerate(rows)
            if isinstance(row, str)
        }
        pieces = [
            [tuple(word.text for word in words) for words in notes[at]]
            if isinstance(row, str)
            else [row] * any(row)
            for at, row in enumerate(rows)
        ]
        flat = self.rows([piece for own in pieces for piece in own])
        outputs = self.predict_raw(flat.texts) if outputs is None else outputs
        by_words = flat.form.shape == "words"
        ends = np.cumsum([len(piece) if by_words else 1 for piece in flat.texts], dtype=np.intp)
        found = zip(decode(flat, outputs), np.split(outputs, ends), strict=False)
        readings = []
        for at, row in enumerate(rows):
            own = list(islice(found, len(pieces[at])))
            label = own[0][0] if own else ("O",) * len(row) if by_words else None
            if isinstance(row, str):
                label = [
                    entity
                    for words, (tags, chances) in zip(notes[at], own, strict=True)
                    for entity in entities_in(row, words, tags, chances, self.classes)
                ]
            joined = np.concatenate([outputs[:0], *(chances for _, chances in own)])
            readings.append(Reading(row, pieces[at], label, joined))
        return readings

    def describe(
        self, readings: Sequence[Reading], *, explain: bool = False
    ) -> list[dict[str, Any]]:
        """Turn what `read` gave into what `answer` gives."""
        columns = label_type(self.manifest.kind).output_columns(self.classes)
        answers = [
            {ENTITIES: each.label}
            if isinstance(each.row, str)
            else dict(zip_longest([PREDICTION, *columns], self._values(each)))
            for each in readings
        ]
        if explain:
            for answer, passage in zip(answers, self._evidence(readings), strict=True):
                answer[EVIDENCE] = passage
        return answers

    def cut_rows(self, texts: Sequence[Texts]) -> int:
        """Count the rows that a stored or user-set `max_length` shortens for any member."""
        texts = [preprocess(self.manifest.preprocess, row) for row in texts if any(row)]
        return int(np.any([member.cut_rows(texts) for member in self.members], axis=0).sum())

    def _values(self, reading: Reading) -> list[Any]:
        """Give a row's label, and then its probabilities or the ends of its interval."""
        label, bound = reading.label, self.manifest.error_bound
        has_row_of_classes = self.classes and KINDS[self.manifest.kind].shape != "words"
        beside = reading.outputs.ravel().tolist() if has_row_of_classes else []
        if isinstance(label, float) and bound is not None and self.manifest.blend.label_range:
            low, high = self.manifest.blend.label_range
            beside = [max(label - bound, low), min(label + bound, high)]
        return [*map(_rounded, (label, *beside))]

    def _evidence(self, readings: Sequence[Reading]) -> list[str | None]:
        if KINDS[self.manifest.kind].shape == "words":
            raise InputError("a tagger's entities are their own evidence. Leave out --explain.")
        claims = []
        for label in (each.label for each in readings):
            if isinstance(label, float):
                middle = np.mean(self.manifest.blend.label_range or 0)
                claims.append(np.array([[1.0 if label >= middle else -1.0]]))
            else:
                given = [name in names_in(label) for name in self.classes] or [False]
                claims.append(np.eye(len(given))[given])
        rows = [each.pieces[0] if each.pieces else () for each in readings]
        return find_evidence(self.predict_raw, rows, claims)

    def part(self, places: Sequence[int], fields: Mapping[str, Any]) -> Self:
        """Give a model of some members and no features, with these fields in its manifest."""
        part = copy.copy(self)
        part.members, part._groups = [self.members[at] for at in places], []
        own = {
            "members": [self.manifest.members[at] for at in places],
            "transformers": sum(member.transformers for member in part.members),
        }
        part.manifest = self.manifest.model_copy(update={**own, **fields})
        return part

    def as_rows(self, rows: Any) -> list[Row]:
        """Check and clean whatever `predict` takes."""
        return as_rows(rows, self.manifest.kind, self.manifest.text_columns)

    def predict_raw(self, texts: Sequence[Texts]) -> Predictions:
        """Give scores, or the probabilities of `manifest.classes` for each row or word."""
        return self.predict_with_members(texts)[0]

    def predict_with_members(self, texts: Sequence[Texts]) -> tuple[Predictions, list[Predictions]]:
        """Give what `predict_raw` does, and each member's own predictions."""
        texts = [preprocess(self.manifest.preprocess, row) for row in texts]
        classes = self.manifest.classes
        if not any(texts):
            nothing = np.empty((0, len(classes)) if classes else 0, dtype=np.float32)
            return nothing, [nothing] * len(self.members)
        members = [member.predict(texts) for member in self.members]
        inputs = Inputs.stack(members, [group.table(texts) for group in self._groups])
        return self.manifest.blend.predict(inputs), members

    def _load_group(self, name: GroupName) -> FeatureGroup:
        path = features_file(self.folder, name)
        try:
            return GROUPS[name].model_validate_json(path.read_bytes())
        except (FileNotFoundError, ValidationError) as error:
            raise damaged(path, "it is missing or incomplete") from error


def _rounded(value: Any) -> Any:
    """Drop the digits of a number that single precision does not have."""
    return float(f"{value:.7g}") if isinstance(value, float) else value


def model_folder(given: Path) -> Path:
    """Find the model in `given`, which is its own folder or its run's."""
    for folder in (given, given / "model"):
        if (folder / MANIFEST).is_file():
            return folder.absolute()
    if (given / "spec.yaml").is_file():
        raise InputError(f"the run in {given} has no model yet. Finish it with `taskpick run`.")
    found = f"holds no {MANIFEST}" if given.is_dir() else "is not a folder"
    raise InputError(f"{given} {found}. Name a run folder, or the `model` folder inside one.")
