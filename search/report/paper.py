"""Writes what a paper needs from a finished run: tables, figures, methods and references."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from taskpick.search.console import printable
from taskpick.search.report import charts, latex, leaderboard, wording
from taskpick.search.report.page import CODE, environment
from taskpick.search.store.curve import Curve
from taskpick.search.store.summary import Baseline, FinishedRun, Summary
from taskpick.search.store.tables import csv_text
from taskpick.spaces.catalog.entries import catalog
from taskpick.spaces.encoders.listing import reference
from taskpick.spaces.errors import InputError
from taskpick.spaces.files import write_atomically
from taskpick.spaces.kinds import KINDS
from taskpick.spaces.spec.data import DataReference

_LEDGER = ".taskpick-paper.json"
"""Holds a hash of each file that was written, so that an edited one is never replaced."""
_ENSEMBLES_SHOWN = 5
_LEAD_COLUMNS = ("lead", "lead_low", "lead_high", "p")
_STRATEGIES = {
    "model": "a sampler that fits a Bayesian linear model to the scores so far",
    "tpe": "Optuna's tree-structured Parzen estimator",
    "gp": "Optuna's Gaussian process sampler",
    "random": "random search",
    "exhaustive": "listing the recipes in turn",
    "iterative": "adding and removing one source at a time",
}
_MARKDOWN = re.compile(r"[\\`*\[\]<>|$@^~&#{}]|(?<![^\W_])_|_(?![^\W_])")


def write_paper(run: FinishedRun, folder: Path) -> list[Path]:
    """Write the files into `folder`, and return their paths. None holds a row's text."""
    if any(each.exists() and not each.is_dir() for each in (folder, *folder.parents)):
        raise InputError(f"--paper: {folder} is a file, or lies in one. Give a folder.")
    files = dict(_files(run.without_text()))
    ledger = _read_ledger(folder)
    present = {
        name: _digest(folder / name) for name in {*files, *ledger} if (folder / name).exists()
    }
    ours = {name for name, digest in present.items() if digest == ledger.get(name)}
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    if edited := [n for n in files if n in present and n not in ours and present[n] != hashes[n]]:
        raise InputError(
            f"--paper: {folder} has {', '.join(edited)}, which taskpick did not write as they are "
            "now. Move or rename them, or give another folder."
        )
    for name, content in files.items():
        write_atomically(folder / name, content)
    for name in ours - set(files):
        (folder / name).unlink()  # It would pass for part of this run.
    write_atomically(folder / _LEDGER, json.dumps(hashes, indent=2) + "\n")
    return [folder / name for name in files]


def _read_ledger(folder: Path) -> dict[str, str]:
    try:
        ledger = dict(json.loads((folder / _LEDGER).read_bytes()))
    except (FileNotFoundError, TypeError, ValueError):
        return {}
    return {name: digest for name, digest in ledger.items() if re.fullmatch(r"\w+\.\w+", str(name))}


def _digest(path: Path) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None


def _files(run: FinishedRun) -> Iterator[tuple[str, bytes]]:
    summary, fit, curve = run.summary, run.details.fit, Curve.load(run.folder)
    tables = {
        "effects": _effects(summary),
        "test": _test(summary),
        "ensemble": _ensemble(run),
        "settings": _settings(run),
        **({"classes": _classes(summary)} if summary.test.rates else {}),
    }
    for name, table in tables.items():
        yield f"{name}.tex", latex.table(name, table.caption, table.titles, table.cells).encode()
        yield f"{name}.csv", csv_text(table.columns, table.values).encode()
    figures = {
        "effects": charts.effects(summary) if summary.effects else None,
        "test": charts.tested(summary) if summary.test.score is not None else None,
        "progress": charts.progress(run),
        "fit": charts.scatter(fit) if fit.points else charts.confusion(fit),
        "precision_recall": charts.precision_recall(fit) if fit.curves else None,
        "calibration": charts.calibration(fit) if fit.curves else None,
        "curve": curve and charts.learning_curve(curve),
    }
    yield from ((f"{name}.pdf", chart.pdf()) for name, chart in figures.items() if chart)
    cited = _Citations()
    yield "methods.md", _methods(run, cited).encode()
    yield "references.bib", cited.bibliography().encode()


class _Table(NamedTuple):
    """Holds one table twice: rounded for LaTeX, and in full for CSV."""

    caption: str
    titles: Sequence[str]
    cells: Sequence[Sequence[str]]
    columns: Sequence[str]
    values: Sequence[Sequence[Any]]


def _effects(summary: Summary) -> _Table:
    effects = sorted(summary.effects.items(), key=lambda item: -item[1].mean)
    caption = (
        f"The change in validation {wording.metric_name(summary.metric)} from adding each source "
        f"to {summary.findings.effects_encoder}. Verdicts allow for the number of sources."
    )
    return _Table(
        " ".join([caption, *(e.note for e in wording.main_effects(summary)[0].values() if e.note)]),
        ("Source", "Effect (90% interval)", "Verdict"),
        [(name, wording.change(each), each.verdict) for name, each in effects],
        ("source", "effect", "low", "high", "verdict", "note"),
        [(name, e.mean, e.low, e.high, e.verdict, e.note) for name, e in effects],
    )


def _test(summary: Summary) -> _Table:
    shipped = "shipped model"
    rows = [
        ("test", Baseline(name=shipped, test=summary.test)),
        *(("unshared test", Baseline(name=shipped, test=s)) for s in [summary.test.unshared] if s),
        *(("test", each) for each in summary.baselines if each.test),
        *((name, Baseline(name=shipped, test=score)) for name, score in summary.held_out.items()),
    ]
    cells, values = [], []
    for part, each in rows:
        name, score, lead = wording.role(each.name, summary.findings), each.test, each.lead
        assert score is not None
        title = name if part == "test" else f"{name}, on {part} ({wording.count(score.n, 'row')})"
        cells.append((title, wording.score_in_brief(score), wording.change(lead) if lead else ""))
        leads = (lead.mean, lead.low, lead.high, lead.p) if lead else (None,) * 4
        values.append(
            (name, part, score.score, score.low, score.high, score.n, *leads, each.recipe)
        )
    metric = wording.metric_name(summary.metric)
    return _Table(
        f"Test {metric} on {wording.count(summary.test.n, 'sealed row')}, with 95% intervals. "
        + " ".join(["Leads are paired by row.", *wording.about_the_test(summary)]),
        ("Model", f"Test {metric}", "Shipped model's lead"),
        cells,
        ("model", "set", "score", "low", "high", "n", *_LEAD_COLUMNS, "recipe"),
        values,
    )


def _classes(summary: Summary) -> _Table:
    rates = summary.test.rates
    return _Table(
        "Each class against the rest on the test rows, with 95% intervals.",
        ("Class", "Sensitivity", "Specificity", "PPV", "NPV"),
        [(name, *(wording.score_in_brief(s) for _, s in each)) for name, each in rates.items()],
        ("class", "rate", "score", "low", "high", "n"),
        [(name, k, s.score, s.low, s.high, s.n) for name, each in rates.items() for k, s in each],
    )


def _ensemble(run: FinishedRun) -> _Table:
    ensemble = run.summary.ensemble
    marked = [ensemble.chosen, ensemble.best_single]
    others = [each for each in ensemble.leaderboard if each not in marked]
    cells, values = [], []
    for position, each in enumerate([*marked[: 1 + (marked[0] != marked[1])], *others]):
        roles = [r for r, e in zip(("shipped", "best single"), marked, strict=True) if e == each]
        role, features = ", ".join([*roles, *filter(None, [each.name])]), ", ".join(each.features)
        trials, members = ", ".join(map(str, each.trials)), "; ".join(each.members)
        values.append(
            (role, each.combiner, trials, features, each.transformers, each.validation, members)
        )
        if role or position < _ENSEMBLES_SHOWN:
            inputs = ", ".join([*(f"#{trial}" for trial in each.trials), *each.features])
            figures = str(each.transformers), f"{each.validation:.3f}"
            cells.append((role, each.combiner.replace("_", " "), inputs, *figures))
    shipped = (run.records[trial] for trial in ensemble.chosen.trials)
    members = "; ".join(f"#{e.number} is {wording.recipe_label(e.recipe)}" for e in shipped)
    return _Table(
        f"The best of {wording.count(len(values), 'ensemble')} by validation "
        f"{wording.metric_name(run.summary.metric)}, which flatters them, since their members "
        f"were chosen on the same rows. Of the shipped trials, {members}.",
        ("Role", "Combiner", "Trials and features", "Transformers", "Validation"),
        cells,
        ("role", "combiner", "trials", "features", "transformers", "validation", "members"),
        values,
    )


def _settings(run: FinishedRun) -> _Table:
    columns = wording.settings_used(run)
    names = next(iter(columns.values()))
    rows = [(name, *(each[name] for each in columns.values())) for name in names]
    cells = [(name.replace("_", " "), *values) for name, *values in rows]
    caption = "The settings of each encoder's best recipe, and of any shipped trial that differs."
    return _Table(caption, ("Setting", *columns), cells, ("setting", *columns), rows)


class _Markdown(str):
    """Marks text that is Markdown already."""


class _Citations:
    """Writes citations in pandoc's form, and gathers the records of the works that were cited."""

    def __init__(self) -> None:
        self._records: dict[str, str] = {}

    def data(self, data: DataReference | None) -> _Markdown:
        return self._cite(catalog()[data.use].bibtex if data and data.use else {})

    def encoder(self, checkpoint: str) -> _Markdown:
        found = re.match(r"\s*@\w+\{([^,]+),.*", reference(checkpoint) or "", re.DOTALL)
        return self._cite({found[1]: found[0].strip()} if found else {})

    def bibliography(self) -> str:
        head = "% The works that methods.md cites. Your own data sets and encoders have none here."
        return "\n\n".join([head, *(self._records[key] for key in sorted(self._records))]) + "\n"

    def _cite(self, records: Mapping[str, str]) -> _Markdown:
        self._records.update(records)
        return _Markdown(f" [{'; '.join(f'@{key}' for key in records)}]" if records else "")


def _methods(run: FinishedRun, cited: _Citations) -> str:
    summary, records = run.summary, run.records
    revisions = {
        name: revision
        for used in (*(each.provenance for each in records), *summary.settings.values())
        if used
        for name, revision in used.revisions.items()
    }
    best, screening = summary.findings.recommended.recipe, summary.screening
    text = (
        environment(_as_markdown, autoescape=False)
        .get_template("methods.md")
        .render(
            run=run,
            spec=run.spec,
            summary=summary,
            findings=summary.findings,
            cite=cited,
            metric=wording.metric_name(summary.metric),
            sources=leaderboard.used_sources(records, run.spec),
            encoders={each.recipe.encoder_label: each.recipe for each in records},
            revisions=revisions,
            stages=Counter(each.stage for each in records),
            strategy=_STRATEGIES[run.spec.search.strategy],
            left={step.name: step.sources for step in screening.funnel} if screening else {},
            is_pairs=KINDS[summary.audit.target.kind].shape == "pair",
            pretrained=wording.pretrained_on(run),
            best=best,
            prose=_prose,
            used=wording.settings_used(run)[best.encoder_label],
        )
    )
    # The template breaks its lines for its own reader. A paragraph or an item is one line here.
    paragraphs = (re.sub(r"\n(?!- )", " ", each.strip()) for each in re.split(r"\n{2,}", text))
    return re.sub(r" +", " ", "\n\n".join(filter(None, paragraphs))) + "\n"


def _prose(text: str) -> _Markdown:
    """Keep as code what a message puts between backticks."""
    parts = enumerate(CODE.split(" ".join(printable(text).split())))
    return _Markdown("".join(f"`{p}`" if i % 2 else _as_markdown(p) for i, p in parts))


def _as_markdown(value: Any) -> Any:
    if not isinstance(value, str) or isinstance(value, _Markdown):
        return value
    return _MARKDOWN.sub(r"\\\g<0>", re.sub(r"\s", " ", printable(value)))
