"""Chooses the columns of the texts and the label: as asked, by name, or by content."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import permutations

from taskpick.spaces.errors import InputError, suggest_name
from taskpick.spaces.kinds import KINDS, Kind, Shape
from taskpick.spaces.reading import names
from taskpick.spaces.reading.cells import switch
from taskpick.spaces.reading.header import usual_width
from taskpick.spaces.reading.names import name_key
from taskpick.spaces.reading.profile import Profile, listed, profile_columns
from taskpick.spaces.reading.refusals import refuse_triplets
from taskpick.spaces.reading.table import SAMPLE_ROWS, Table
from taskpick.spaces.spec.data import Column

_OFFSET = re.compile(r"(start|begin|offset)\W+:\W+\d{1,6}\b(?![-:/])")
_ANNOTATIONS = re.compile("annotation|entit|span|mention|response|label")


@dataclass(frozen=True)
class Layout:
    """Columns by name, or by position where there is no header.

    Several text columns of a kind that takes one text were joined by `texts.join_texts`.
    """

    text: tuple[Column, ...]
    label: tuple[Column, ...] = ()
    width: int = 0


class Columns:
    """The columns of a table whose header has been taken."""

    def __init__(self, table: Table, extra: Sequence[Column] = ()) -> None:
        self._table = table
        self.where = table.where
        self.header = table.names or ()
        self._sample = sample = [cells for _, cells in table.sample()]
        if not sample:
            raise InputError(f"{table.where}: there are no rows. Check that the export finished.")
        self.width = len(self.header) or usual_width(sample)
        self.all = profile_columns(self.header, sample, self.width)
        self.extra = {str(name): found for name in extra if (found := self.find(name))}
        self.split = next((c for c in self.all if c.names_splits), None)
        """The column that says which split a row is in."""
        self.verdict = next((c for c in self.all if c.holds_verdicts), None)

    def find(self, column: Column) -> Profile | None:
        if isinstance(column, str):
            exact = [c for c in self.all if c.name == column]
            found = exact or [c for c in self.all if c.name and c.key == name_key(column)]
            if len(found) > 1:
                raise self._several(f"columns called {column!r}", found, "Name one by position.")
            if found or not column.isdecimal():
                return next(iter(found), None)
        return self.all[int(column)] if 0 <= int(column) < self.width else None

    def require(self, column: Column) -> Profile:
        found = self.find(column)
        if found is not None:
            return found
        if isinstance(column, str) and self.header:
            hint = suggest_name(column, self.header)
        else:
            hint = f"Give a position from 0 to {self.width - 1}."
            hint = hint if self.header else f"No header was found. {hint}"
        raise InputError(f"{self.where}: there is no column {column!r}. {hint}")

    def field(self, column: Column) -> list[Profile]:
        """Find a column, or the columns of the check box field of that name."""
        return (not self.find(column) and self._boxes(str(column))) or [self.require(column)]

    def _boxes(self, field: str) -> list[Profile]:
        return [c for c in self.all if c.check_box and name_key(c.check_box[0]) == name_key(field)]

    def inherited(self, wanted: Sequence[Column], width: int) -> list[Profile]:
        """Find another file's columns: by their names, or by position if the widths agree."""
        if not all(isinstance(column, str) for column in wanted) and (
            self.header or width != self.width
        ):
            return []
        found = [profile for column in wanted if (profile := self.find(column))]
        return found if len(found) == len(wanted) else []

    def choose_texts(
        self,
        kind: Kind | None,
        named: Sequence[Profile],
        inherited: Sequence[Profile],
        taken: Sequence[Profile] = (),
    ) -> list[Profile]:
        """Choose the text columns: those named, those of a related file, or else by inference."""

        def fit(found: Sequence[Profile]) -> bool:
            if kind is None or KINDS[kind].shape == "text":
                return bool(found)
            return len(found) == KINDS[kind].text_columns or (
                len(found) == 1 and found[0].pair_mark is not None
            )

        if kind and named and not fit(named):
            need = f"{kind} takes {KINDS[kind].text_columns}"
            raise InputError(f"{self.where}: `text` names {len(named)} columns, but {need}.")
        stated = self.inherited(self._table.text_names, self.width)
        found = next((each for each in (named, inherited, stated) if fit(each)), ())
        return list(found) or self._infer_texts(kind, taken)

    def _infer_texts(self, kind: Kind | None, taken: Sequence[Profile]) -> list[Profile]:
        """Find one or two text columns. One may hold both texts of a pair."""
        count = KINDS[kind].text_columns if kind else None
        free = [c for c in self.all if c not in (*taken, self.verdict) and not c.nested]
        free = [c for c in free if not (c.prose and c.name in self._table.label_names)]
        free = [c for c in free if c.key in names.WORDS or not c.holds_tags]
        titled = [
            pair
            for pair in permutations(free[:100], 2)
            if names.are_one_text([c.key for c in pair])
        ]
        has_text = any(column.key in names.TEXTS for column in free)
        if titled and not has_text and (kind is None or KINDS[kind].shape == "text"):
            return list(titled[0])
        refuse_triplets(self.where, self.all, free)
        unclaimed = self._unclaimed(free)
        found = self._named_texts(free, count) or _texts_by_content(unclaimed, count)
        if len(found) in ((count,) if count else (1, 2)):
            return found
        pairs = [c for c in unclaimed if c.pair_mark and (c.prose or c.holds_lists)]
        if count == 2 and len(pairs) == 1:
            return pairs
        need = {1: "one text column", 2: "two text columns", None: "one or two text columns"}[count]
        example = found[: count or 2] if len(found) > (count or 2) else self.all[: count or 2]
        raise InputError(
            f"{self.where}: expected {need} but found {len(found)} among {listed(self.all)}. "
            f"{'Triplets cannot be trained on. ' * (len(found) == 3)}"
            f"{self.nested_remark()}Check the file, or add a line such as "
            f"`text: [{listed(example)}]` (--text, once a column, on the command line)."
        )

    def nested_remark(self) -> str:
        nested = [column for column in self.all if column.nested]
        return f"Nested values that are not understood: {listed(nested)}. " * bool(nested)

    def _named_texts(self, free: Sequence[Profile], count: int | None) -> list[Profile]:
        keys = {column.key for column in free}
        pairs = [pair for pair in names.TEXT_PAIRS if keys.issuperset(pair)]
        if count != 1 and pairs:
            return [self.require(key) for key in dict.fromkeys(k for pair in pairs for k in pair)]
        single = [column for column in free if column.key in names.TEXTS]
        worded = [column for column in single if column.holds_lists]
        if worded and (len(worded) == len(single) or any(c.holds_tags for c in self.all)):
            return worded[:1]
        single = [column for column in single if column not in worded]
        if count == 2 or (count is None and sum(c.prose for c in self._unclaimed(free, ())) == 2):
            return _numbered_pair(free)
        return single or (_numbered_pair(free) if count is None else [])

    def possible_ids(self, taken: Sequence[Profile]) -> dict[str, Profile]:
        """Find the columns, beside those `taken`, that could name a row's patient or document."""
        free = (c for c in self.all if c not in (*taken, self.split, self.verdict))
        return {str(column.title): column for column in free if column.holds_names}

    def raters(self, texts: Sequence[Profile]) -> list[Profile]:
        found = [
            column
            for column in self.all
            if column not in texts and column.numbers and names.is_rater(column.name or "")
        ]
        return found if len(found) > 1 else []

    def infer_label(
        self, kind: Kind | None, taken: Sequence[Profile], by_name_only: bool
    ) -> list[Profile]:
        """Find one label column, those of several raters, one for each class, or none."""
        raters = self.raters(taken)
        free = [c for c in self.all if c not in (*taken, *raters, self.verdict) and not c.nested]
        if self.tags_wanted(kind, taken, free):
            free = [c for c in free if c.holds_lists or c.holds_tags or not c.cells]
        else:
            free = [c for c in free if not c.holds_tags]
        found = [column for column in free if column.name in self._table.label_names]
        # A tool's question may ask for remarks.
        found = [column for column in found if not column.prose] or found
        guessed = [c for c in free if names.is_model_output(c.name or "") and not c.check_box]
        free = [column for column in free if column not in guessed]
        found = found or [column for column in free if names.is_label(column.name or "")]
        # Keywords, say, are a label only where nothing plainer is.
        found = [c for c in found if c.cells and (c.holds_tags or not c.holds_lists)] or found
        if not found and (raters or by_name_only):
            return raters
        by_content = not found
        found = found or self._labels_by_content(free, guessed)
        found = [column for column in found if column.cells] or found
        found = [column for column in found if _fits(column, kind)] or found
        if len(fields := {c.check_box[0] if c.check_box else c.title: c for c in found}) == 1:
            return self._boxes(found[0].check_box[0]) if found[0].check_box else found
        switches = [column for column in found if column.switches and not column.check_box]
        # Columns that are each named as the label are rather versions of it than classes.
        one_text = len(taken) == 1 or names.are_one_text([column.key for column in taken])
        sets = kind == "multi_label" or (kind is None and by_content and one_text)
        if self.header and (self._are_one_hot(switches) or (sets and switches == found)):
            return switches
        if not found:
            return []
        lines = [f"`label: {name}`" for name in list(fields)[:30]]
        lines += [f"`label: [{listed(switches)}]` for a class each"] * (len(switches) > 1)
        fix = f"Choose by adding {' or '.join(lines)} (--label on the command line)."
        raise self._several("columns that could be the label", found, fix)

    def _labels_by_content(
        self, free: Sequence[Profile], guessed: Sequence[Profile]
    ) -> list[Profile]:
        """Find what could be the label where no name says, unless the real one was missed."""
        found = _label_like(self._unclaimed(free)) or [
            column
            for column in free
            if names.is_class_code(column.name or "") or names.says_diagnosis_code(column.key)
        ]
        varied = [c for c in found if c.distinct != 1 or c.switches or c.check_box]
        nested = (column for column in self.all if column.nested)
        unread = [
            c for c in nested if _ANNOTATIONS.search(c.key) or _OFFSET.search(str(c.cells[:20]))
        ]
        if (guessed := [c for c in guessed if c.cells]) and not varied:
            raise InputError(
                f"{self.where}: the only columns that could be the label look like a model's "
                f"output: {listed(guessed)}. Export people's labels; or, to learn from the "
                f"model, add `label: {guessed[0].title}` (--label on the command line)."
            )
        if unread and found:
            raise InputError(
                f"{self.where}: the annotations in {listed(unread)} are in a layout that is not "
                f"known. Give a label or a list of spans there; or add `label: {found[0].title}`."
            )
        found = varied if varied and len(self._sample) < SAMPLE_ROWS else found
        name = found[0].name if len(found) == 1 else None
        if name and not (names.says_class(name) or names.says_score(name)):
            self._table.notes.append(
                f"No column is named as the label, so {name!r} is taken. `label` chooses another."
            )
        return found

    def tags_wanted(
        self, kind: Kind | None, texts: Sequence[Profile], label: Sequence[Profile]
    ) -> bool:
        """Whether the rows are words to tag, given the columns that may be their label."""
        if kind is not None:
            return KINDS[kind].shape == "words"
        if len(texts) != 1 or texts[0].holds_texts:
            return False
        if any(column.holds_tags for column in label):
            return texts[0].holds_lists or not any(
                names.is_label(c.name or "") and c.values and not c.holds_tags for c in label
            )
        words = texts[0].position
        return texts[0].holds_lists and (
            not any(column.cells and not column.identifies for column in label)
            or any(
                c.holds_lists
                and sum(len(r[c.position]) == len(r[words]) for r in self._sample) * 2
                >= len(c.cells)
                for c in label
            )
            or not any(
                names.is_label(c.name or "") and (c.values or c.holds_one) and "tag" not in c.key
                for c in label
            )
        )

    def are_ticks(self, label: Sequence[Profile], kind: Kind | None, shape: Shape) -> bool:
        """Whether label columns each stand for a class, and not for a rater."""
        if len(label) < 2:
            return kind == "multi_label" and any(c.switches and c.name for c in label)
        if kind is not None:
            return not KINDS[kind].is_score
        if all(names.is_rater(column.name or "") for column in label):
            return False
        ticks = all(c.switches or c.check_box or not c.cells for c in label)
        # Pairs have no sets of classes.
        return ticks and bool(shape == "text" or label[0].check_box or self._are_one_hot(label))

    def _are_one_hot(self, columns: Sequence[Profile]) -> bool:
        """Whether there is a column for each class, and a row says yes in one of them."""
        rows = (row for row in self._sample if len(row) >= self.width)
        yeses = [sum(bool(switch(row[c.position])) for c in columns) for row in rows]
        return len(columns) > 1 and max(yeses, default=0) == 1 and sum(yeses) >= 0.8 * len(yeses)

    def _unclaimed(
        self, columns: Sequence[Profile], claimed: Iterable[Profile] | None = None
    ) -> list[Profile]:
        """Leave out the columns that have another job. Only its name makes one a text or label."""
        taken = (self.split, *(self.extra.values() if claimed is None else claimed))
        return [c for c in columns if c not in taken and not names.is_bookkeeping(c.name or "")]

    def _several(self, what: str, found: Sequence[Profile], fix: str) -> InputError:
        return InputError(f"{self.where}: there are several {what}: {listed(found)}. {fix}")


def _numbered_pair(free: Sequence[Profile]) -> list[Profile]:
    """Find columns of text whose names differ only in ending with 1 and 2, or a and b."""
    stems = defaultdict(list)
    for column in free:
        if column.prose and re.search("[12ab]$", column.key):
            stems[column.key[:-1]].append(column)
    pairs = [sorted(pair, key=lambda c: c.key) for pair in stems.values() if len(pair) == 2]
    return [column for pair in pairs for column in pair]


def _texts_by_content(free: Sequence[Profile], count: int | None) -> list[Profile]:
    unlabelled = [column for column in free if not names.is_label(column.name or "")]
    worded = [c for c in unlabelled if c.values and not c.numbers and not c.identifies]
    prose = [column for column in worded if column.prose]
    varied = [column for column in worded if not column.repeats_few_words]
    if len(prose) >= (count or 2):
        return prose
    if not prose and (lists := [column for column in unlabelled if column.holds_texts]):
        return lists
    if count is None:
        if any(column.graded for column in free) and len(worded) == 2:
            return worded
        if any(column.numbers and not column.identifies for column in free):
            return varied
        # With nothing else to be the label, a last column of single words is it.
        return varied if len(worded) > len(varied) or len(varied) < 2 else prose or varied[:-1]
    # Terms such as B12 look like codes, but an id or a score never stands in for a sentence.
    others = [
        column
        for column in unlabelled
        if not (column.name and names.is_id(column.name))
        and not (prose and (column.identifies or column.numbers))
    ]
    enough = (found for found in (varied, worded, others) if len(found) == count)
    return next(enough, varied)


def _label_like(free: Sequence[Profile]) -> list[Profile]:
    found = [
        column
        for column in free
        if column.cells
        and not (column.identifies or names.is_remark(column.key))
        and (
            column.numbers
            or column.holds_lists
            or column.repeats_few_words
            or column.check_box
            or (not column.prose and column.distinct <= 100)
        )
    ]
    found = [c for c in found if c.holds_tags or not c.holds_lists] or found
    if not found:
        # The labels may begin below the rows that were looked at.
        empty = [column for column in free if not column.cells and column.name is None]
        return empty if len(empty) == 1 else []
    scores = [column for column in found if column.graded or column.binary]
    if len(scores) == 1 and all(column.in_blocks for column in found if column not in scores):
        return scores
    return found


def _fits(column: Profile, kind: Kind | None) -> bool:
    if kind is None:
        return True
    return bool(column.numbers) if KINDS[kind].is_score else not column.graded
