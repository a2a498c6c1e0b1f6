"""The targets, and the fixed split of each."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from pathlib import Path
from statistics import fmean
from typing import Any

from quality_support import readers
from quality_support.planted import planted_notes
from quality_support.readers import Row, Rows
from taskpick.spaces.examples import Examples
from taskpick.spaces.files import write_atomically
from taskpick.spaces.sources import SourceHandle
from taskpick.spaces.spec.data import Source

TRAINING_ROWS = 200
_SIMILARITY = readers.PINS["training_rows"]
_QUICK_ROWS = 40
_DISTINCTIVE = 25
"""A shorter text, such as "cough", may be in two pairs by chance."""


@dataclass(frozen=True)
class Target:
    kind: str
    half: str
    """Defaults may be chosen on `choose`, and never on `report`. `check` is in no mean."""
    read: Callable[[], Rows] | None = None
    long: bool = False
    language: str = "English"
    in_catalog: str | None = None
    """The catalog's set that the rows are from, which must not be a source."""

    @property
    def spaced(self) -> bool:
        return self.language not in ("Chinese", "Japanese")


TARGETS = {
    **{name: Target("similarity", "report", in_catalog=name) for name in _SIMILARITY},
    "healthver": Target("pair_class", "choose", readers.healthver, in_catalog="healthver"),
    "negex": Target("pair_class", "choose", readers.negex, in_catalog="negex"),
    "russian_yes_no": Target("pair_class", "choose", readers.russian_yes_no, language="Russian"),
    "scifact": Target("pair_class", "report", readers.scifact, in_catalog="scifact"),
    "question_pairs": Target("pair_class", "report", readers.question_pairs, in_catalog="mqp"),
    "japanese_entailment": Target(
        "pair_class", "report", readers.japanese_entailment, language="Japanese"
    ),
    "clinifact": Target("pair_class", "report", readers.clinifact, long=True),
    "symptoms": Target("text_class", "choose", readers.symptoms),
    "beta_blockers": Target(
        "text_class", "choose", partial(readers.screening, "beta_blockers"), long=True
    ),
    "russian_complaints": Target(
        "text_class", "choose", readers.russian_complaints, language="Russian"
    ),
    "note_sections": Target("text_class", "report", readers.note_sections),
    "chinese_questions": Target(
        "text_class", "report", readers.chinese_questions, language="Chinese"
    ),
    "proton_pump": Target(
        "text_class", "report", partial(readers.screening, "proton_pump"), long=True
    ),
    "whole_notes": Target("text_class", "report", readers.whole_notes, long=True),
    "planted": Target("text_class", "check", planted_notes, long=True),
    "review_topics": Target("multi_label", "choose", readers.review_topics),
    "hallmarks": Target("multi_label", "choose", readers.hallmarks, long=True),
    "chest_reports": Target("multi_label", "report", readers.chest_reports),
    "vaccine_concerns": Target("multi_label", "report", readers.vaccine_concerns),
    "russian_topics": Target("multi_label", "report", readers.russian_topics, language="Russian"),
    "science_spans": Target("tagging", "choose", readers.science_spans),
    "review_spans": Target("tagging", "choose", readers.review_spans),
    "russian_spans": Target("tagging", "report", readers.russian_spans, language="Russian"),
    "drug_documents": Target("tagging", "report", readers.drug_documents, long=True),
}


@dataclass(frozen=True)
class Split:
    name: str
    target: Target
    folder: Path
    train: list[Row]
    test: list[Row]
    quick: bool
    """It has only a few rows, and every contender takes a tiny encoder."""

    @property
    def classes(self) -> list[str]:
        return sorted({name for row in self.train for name in classes_of(row)})

    @property
    def reference(self) -> dict[str, Any]:
        """The `target` of a spec."""
        train, test = (str(self.folder / f"{part}.jsonl") for part in ("train", "test"))
        return {"path": train, "test": {"path": test}, "kind": self.target.kind}

    @property
    def fingerprint(self) -> str:
        return _hash([self.train, self.test])[:12]


def texts_of(row: Row) -> tuple[str, ...]:
    if "tokens" in row:
        return (" ".join(row["tokens"]),)
    return (row["text"],) if "text" in row else (row["sentence1"], row["sentence2"])


def classes_of(row: Row) -> list[str]:
    """A row's classes or span types. A score has none."""
    if "tags" in row:
        return [tag[2:] for tag in row["tags"] if tag.startswith("B-")]
    label = row["label"]
    return label if isinstance(label, list) else [label] if isinstance(label, str) else []


def pair_rows(examples: Examples) -> list[Row]:
    return [
        {"sentence1": first, "sentence2": second, "label": float(label)}
        for (first, second), label in zip(examples.texts, examples.gold, strict=True)
    ]


def load_split(name: str, out: Path, quick: bool = False) -> Split:
    """Read the target's split from `out`, after making it if it is not there."""
    target, paths = TARGETS[name], [out / name / f"{part}.jsonl" for part in ("train", "test")]
    if not all(path.exists() for path in paths):
        parts = _by_document(target) if target.read else _by_number(name)
        for path, rows in zip(paths, parts, strict=True):
            lines = [json.dumps(row, ensure_ascii=False) + "\n" for row in rows]
            write_atomically(path, "".join(lines[:_QUICK_ROWS] if quick else lines))
    train, test = ([json.loads(line) for line in p.read_bytes().splitlines()] for p in paths)
    split = Split(name, target, out / name, train, test, quick)
    if not quick and split.fingerprint != (pinned := readers.PINS["splits"].get(name)):
        raise RuntimeError(
            f"{split.folder} has the hash {split.fingerprint}, and files.toml has {pinned}. Remove "
            "the folder to make it anew. If the split has changed, earlier results do not apply."
        )
    return split


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def _by_number(name: str) -> list[list[Row]]:
    """The similarity targets keep the splits of the manual's figures, row for row."""
    rows = pair_rows(SourceHandle(name, Source(use=name)).examples())
    train = _SIMILARITY[name]
    return [[rows[i] for i in train], [row for i, row in enumerate(rows) if i not in train]]


def _by_document(target: Target) -> list[list[Row]]:
    """Deal whole documents to the two sides, and sample each side. Hashes stand in for chance."""
    documents: dict[str, list[Row]] = {}
    seen = set()
    for document, row in target.read():
        if all(texts := _plain(row)) and texts not in seen:
            seen.add(texts)
            documents.setdefault(_hash(["document", document]), []).append(row)
    dealt = [documents[key] for key in sorted(documents)]
    most = 200 if target.long else 400
    wanted = max(TRAINING_ROWS, len(seen) * TRAINING_ROWS // (TRAINING_ROWS + most))
    cut = 1 + sum(rows < wanted for rows in accumulate(map(len, dealt)))
    train, rest = (
        sorted((row for rows in side for row in rows), key=lambda row: _hash(texts_of(row)))
        for side in (dealt[:cut], dealt[cut:])
    )
    train = train[:TRAINING_ROWS]
    known = {name for row in train for name in classes_of(row)}
    used = {text for row in train for text in _plain(row) if len(text) >= _DISTINCTIVE}
    # No contender can give a class that it has not seen.
    test = [r for r in rest if used.isdisjoint(_plain(r)) and known.issuperset(classes_of(r))]
    return [train, test[:most]]


def _plain(row: Row) -> tuple[str, ...]:
    return tuple("".join(filter(str.isalnum, text.casefold())) for text in texts_of(row))


def describe(splits: list[Split]) -> str:
    lines = [
        "| Target | Kind | Half | Language | Train | Test | Words a row | Classes "
        "| Training rows or spans a class | Catalog set |",
        "|---" * 10 + "|",
    ]
    for split in splits:
        target, texts = split.target, [" ".join(texts_of(row)) for row in split.train]
        length = f"{fmean(len(text.split()) for text in texts):.0f}"
        if not target.spaced:
            length = f"{fmean(map(len, texts)):.0f} characters"
        counts = Counter(name for row in split.train for name in classes_of(row)).values()
        classes = (len(counts), f"{min(counts)} to {max(counts)}") if counts else ("", "")
        cells = (split.name, target.kind, target.half, target.language, len(split.train))
        cells += (len(split.test), length, *classes, target.in_catalog or "")
        lines.append(f"| {' | '.join(map(str, cells))} |")
    return "\n".join(lines)
