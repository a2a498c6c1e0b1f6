"""Turns a table's label cells into labels, and infers their kind where it is not given."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from taskpick.spaces.kinds import KINDS, Form, Kind, LabelName, Shape
from taskpick.spaces.reading import class_sets, labels, names
from taskpick.spaces.reading.cells import number
from taskpick.spaces.reading.class_sets import ClassSet
from taskpick.spaces.reading.profile import Profile
from taskpick.spaces.reading.table import Table, shown

_KIND_OF = {form: kind for kind, form in KINDS.items()}
_MOST_CLASSES = 20
"""More whole numbers than this are seldom codes for classes."""


@dataclass(frozen=True)
class LabelColumns:
    """The labels of one table's texts or pairs."""

    table: Table
    shape: Shape
    texts: Sequence[Profile]
    columns: Sequence[Profile]
    """Empty where the labels are in a second file."""
    ticks: bool
    """Whether each column stands for a class."""
    known: Sequence[str]
    """The classes of the data set that this one is read like."""
    complain: labels.Complaint

    def read(self, cells: list[list[Any]], kind: Kind | None, rows: int) -> tuple[Kind, list[Any]]:
        """Give the kind and each row's label. `cells` holds each column, and may be changed."""
        wanted = KINDS[kind].label if kind else None
        if not cells:
            return kind or self._kind("score" if self.shape == "pair" else "class"), [None] * rows
        if self.ticks:
            return self._from_ticks(cells, wanted)
        for column in cells:
            column[:] = labels.unhide(column) if self.table.hides_labels else column
            if (sets := self._sets(column, wanted if len(cells) == 1 else "score")) is not None:
                return self._kind("classes"), sets
        if wanted == "score" or not (
            self._says_class or labels.are_diagnosis_codes(cells[0], self._name)
        ):
            labels.empty_missing_codes(cells, self.known, self.table.notes)
        label = wanted or self._infer(cells)
        if label == "score":
            scores = [labels.parse_scores(column, self.complain) for column in cells]
            return self._kind(label), [*map(_mean, zip(*scores, strict=True))]
        return self._kind("class"), self._classes(cells[0], inferred=kind is None)

    @property
    def _name(self) -> str:
        return (self.columns[0].name or "") if self.columns else ""

    def _kind(self, label: LabelName) -> Kind:
        return _KIND_OF[Form(self.shape, label)]

    def _from_ticks(
        self, cells: Sequence[Sequence[Any]], wanted: LabelName | None
    ) -> tuple[Kind, list[Any]]:
        titles = [str(column.title) for column in self.columns]
        boxes = [column.check_box for column in self.columns]
        one_field = len({box and box[0] for box in boxes}) == 1
        classes = [
            box[1] if box and one_field and title not in self.known else title
            for title, box in zip(titles, boxes, strict=True)
        ]
        if len(set(classes)) < len(classes):
            classes = [
                f"{name} {c.position}" for name, c in zip(classes, self.columns, strict=True)
            ]
        sets = class_sets.from_ticks(dict(zip(classes, cells, strict=True)), self.complain)
        sizes = [len(each) for each in sets if each is not None]
        several = max(sizes, default=0) > 1 or 0 < sum(sizes) < 0.8 * len(sizes)
        if wanted == "class" or (wanted is None and not (several and self.shape == "text")):
            # With one class a row, a lone yes settles it whatever the other cells hold.
            yeses = [[cell or "0" for cell in column] for column in cells]
            sets = class_sets.from_ticks(dict(zip(classes, yeses, strict=True)), self.complain)
            return self._kind("class"), [name or None for name in self._single(sets)]
        used = {name for each in sets for name in each or ()}
        if not self.known and (unused := [name for name in classes if name not in used]):
            self.table.notes.append(f"No row has {', '.join(unused)}, which cannot be learnt.")
        if wanted is None and not all(boxes):
            self.table.notes.append(
                f"The columns {', '.join(titles)} are read as a class each (`kind: multi_label`). "
                "If they are raters to average, add `kind: text_score`."
            )
        return self._kind("classes"), sets if used else [None] * len(sets)

    def _sets(self, cells: list[Any], wanted: LabelName | None) -> list[ClassSet] | None:
        """Read one column as sets of classes, or else leave each row's one label in `cells`."""
        allowed = wanted == "classes" or (wanted is None and self.shape == "text")
        separator = class_sets.separator_in(cells, wanted == "classes") if allowed else None
        plain = all(isinstance(cell, str) and "__label__" not in cell for cell in cells)
        if plain and not separator and wanted != "classes":
            return None
        sets = class_sets.from_cells(cells, separator, self.known)
        if wanted == "classes" or (allowed and any(len(each or ()) > 1 for each in sets)):
            if wanted is None and separator:
                self.table.notes.append(
                    f"Labels are divided at {separator!r} into sets of classes (`kind: "
                    "multi_label`). If each cell is one class, add `kind: text_class`."
                )
            return class_sets.with_empty_sets(sets, cells, self.table.notes)
        cells[:] = self._single(sets, cells)
        return None

    def _single(self, sets: Sequence[ClassSet], cells: Sequence[Any] = ()) -> list[str]:
        """Take each row's one label out of its set. Cells that are plain text stay as they are."""
        for position, each in enumerate(sets):
            if each and len(each) > 1:
                raise self.complain(
                    position,
                    f"there are several labels, {shown(list(each))}. Give each row one; or, for "
                    "sets of classes on one text, add `kind: multi_label`.",
                )
        found = ["".join(each or ()) for each in sets]
        return [x if isinstance(x, str) else y for x, y in zip(cells or found, found, strict=True)]

    @property
    def _says_class(self) -> bool:
        return names.says_class(self._name) and not names.says_score(self._name)

    def _infer(self, cells: Sequence[Sequence[str]]) -> LabelName:
        """Infer whether the labels are scores or classes, and warn where they could be either."""
        if len(cells) > 1:
            titles = [str(column.title) for column in self.columns]
            if not all(names.is_rater(t) and not t.lower().startswith("label") for t in titles):
                self.table.notes.append(
                    f"The columns {', '.join(titles)} are averaged as raters. If each is a class, "
                    "give them as 0/1 and add `kind: multi_label`."
                )
            return "score"
        if not any(cells[0]):
            return "score" if self.shape == "pair" else "class"
        if not labels.are_scores(cells[0]) or labels.are_diagnosis_codes(cells[0], self._name):
            return "class"
        found = {value for value in map(number, set(cells[0])) if value is not None}
        whole = all(value.is_integer() for value in found)
        says_score, says_class = names.says_score(self._name), self._says_class
        if self.shape == "text":
            classes = whole or says_class
            # Whole numbers are usually classes here, and fractions usually scores.
            many = says_score or len(found) > _MOST_CLASSES
            doubtful = many and not says_class if whole else not says_score
        else:
            entails = self.texts[0].key in ("premise", "evidence") and len(found) <= 4
            classes = whole and (says_class or (entails and not says_score))
            doubtful = whole and not says_score and len(found) <= _MOST_CLASSES
        label: LabelName = "class" if classes else "score"
        if doubtful:
            other = self._kind("score" if classes else "class")
            self.table.notes.append(
                f"The labels, from {min(found):g} to {max(found):g}, were read as `kind: "
                f"{self._kind(label)}`. If they are {'scores' if classes else 'classes'}, add "
                f"`kind: {other}`."
            )
        return label

    def _classes(self, cells: Sequence[str], inferred: bool) -> list[str | None]:
        codes = labels.are_diagnosis_codes(cells, self._name)
        classes = labels.parse_classes(cells, self.known, codes)
        for name in dict.fromkeys(classes) if inferred and not codes else ():
            if (value := number(name)) is not None and not value.is_integer():
                raise self.complain(
                    classes.index(name),
                    f"the label {shown(name)} could be a score or a class. Give the `kind`.",
                )
        missing = {x.strip() for x, name in zip(cells, classes, strict=True) if name is None}
        if words := sorted(missing & {"NA", "na", "N/A", "n/a"}):
            self.table.notes.append(
                f"The label {words[0]!r} is read as no label. If it is a class, give it a name."
            )
        return classes


def _mean(scores: Sequence[float | None]) -> float | None:
    given = [score for score in scores if score is not None]
    return sum(given) / len(given) if given else None
