"""What the data commands print."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from taskpick.search.console import progress
from taskpick.spaces.audit.report import Audit, TargetAudit
from taskpick.spaces.catalog.entries import PinnedFile, catalog
from taskpick.spaces.catalog.fetch import Progress, is_present
from taskpick.spaces.reading.read import Reading


def reading_facts(reading: Reading, most: int | None) -> dict[str, Any]:
    examples = reading.examples
    texts = examples.texts[:most]
    labels = [None] * len(texts) if examples.labels is None else examples.labels[:most]
    return {
        "kind": examples.kind,
        "rows": len(examples),
        "dropped": dict(reading.dropped),
        "format": reading.form,
        "columns": {"text": reading.layout.text, "label": reading.layout.label},
        "classes": examples.classes,
        "notes": reading.notes,
        "examples": [{"text": x, "label": y} for x, y in zip(texts, labels, strict=True)],
    }


def reading_lines(facts: Mapping[str, Any]) -> list[str]:
    label = facts["columns"]["label"]
    rows = [
        ("format", facts["format"]),
        ("kind", facts["kind"]),
        ("rows", f"{facts['rows']:,}"),
        *(("dropped", f"{count:,}: {why}") for why, count in facts["dropped"].items()),
        ("text", _listed(facts["columns"]["text"])),
        ("label", ("the mean of " if len(label) > 1 else "") + (_listed(label) or "no column")),
        *([("classes", _listed(facts["classes"]))] if facts["classes"] else []),
        *(("note", note) for note in facts["notes"]),
    ]
    return [*_aligned(rows), "", *_aligned([*map(_example, facts["examples"])])]


def _example(example: Mapping[str, Any]) -> tuple[str, ...]:
    texts, label = example["text"], example["label"]
    if isinstance(label, tuple):
        tagged = zip(texts, label, strict=True)
        return (" ".join(word if tag == "O" else f"{word}/{tag}" for word, tag in tagged),)
    shown = f"{label:g}" if isinstance(label, float) else label or "-"
    return shown, "  |  ".join(" ".join(text.split()) for text in texts)


def audit_lines(audit: Audit) -> list[str]:
    lines = _target_lines(audit.target)
    if audit.sources:
        header = ("source", "kind", "rows", "leaked", "shared sentences", "used", "licence")
        rows = [
            (
                name,
                source.kind,
                *(f"{n:,}" for n in (source.rows, source.leaked, source.shared_sentences)),
                f"{source.used:,}",
                source.licence or "",
            )
            for name, source in audit.sources.items()
        ]
        lines += ["", *_aligned([header, *rows])]
    if audit.warnings:
        lines += ["", *(f"warning: {warning}" for warning in audit.warnings)]
    return lines


def _target_lines(target: TargetAudit) -> list[str]:
    lines = [
        f"target: {target.rows:,} rows of kind {target.kind}; text {_listed(target.text)}; "
        f"label {_listed(target.label) or 'from a second file'}"
    ]
    if (agreed := target.agreement) is not None:
        rest = "" if agreed.pearson is None else f", Pearson with the others {agreed.pearson:.2f}"
        lines.append(f"{agreed.raters} raters: Krippendorff's alpha {agreed.alpha:.2f}{rest}")
    splits = target.splits.values()
    labels = dict.fromkeys(label for split in splits for label in split.labels or ())
    rows = [
        ("", *target.splits),
        ("rows", *(f"{split.rows:,}" for split in splits)),
        *(
            (label, *(f"{s.labels.get(label, 0):.0%}" if s.labels else "-" for s in splits))
            for label in labels
        ),
    ]
    return [*lines, "", *_aligned(rows)]


def catalog_facts() -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            **entry.model_dump(include={"kind", "about", "licence", "credit"}),
            "rows": entry.rows,
            "splits": entry.split_names,
            "present": is_present(entry),
        }
        for name, entry in catalog().items()
    ]


def catalog_lines(entries: Sequence[Mapping[str, Any]]) -> list[str]:
    rows = [
        (
            entry["name"],
            entry["kind"],
            f"{entry['rows']:,}",
            _listed(entry["splits"]),
            "yes" if entry["present"] else "no",
            f"{entry['about']} ({entry['credit']}; licence: {entry['licence']})",
        )
        for entry in entries
    ]
    return _aligned([("name", "kind", "rows", "splits", "here", "about"), *rows])


@contextmanager
def download_progress() -> Iterator[Progress]:
    from rich import progress as bars

    columns = (bars.TextColumn("{task.description}"), bars.BarColumn(), bars.DownloadColumn())
    tasks: dict[str, bars.TaskID] = {}

    def report(file: PinnedFile, received: int) -> None:
        if file.path not in tasks:
            tasks[file.path] = display.add_task(file.path, total=file.size)
        display.update(tasks[file.path], completed=received)

    with bars.Progress(*columns, console=progress) as display:
        yield report


def _listed(values: Sequence[Any]) -> str:
    return ", ".join(map(str, values))


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)][:-1]
    return ["  ".join([*map(str.ljust, row, widths), row[-1]]).rstrip() for row in rows]
