"""A finished run in the terminal: what helped, how sure that is, the model, and where it fails."""

from collections.abc import Iterator

from rich.console import Console
from rich.table import Table

from taskpick.search.console import plain_table, printable
from taskpick.search.report import wording
from taskpick.search.store.summary import Baseline, Summary
from taskpick.trainers.statistics.analysis import Analysis
from taskpick.trainers.statistics.metrics import METRICS


def print_result(summary: Summary, console: Console, errors: Analysis | None = None) -> None:
    """`errors` replaces the summary's own, which lack the slices' words."""
    for table in (_effects(summary), _finalists(summary)):
        if table.row_count:
            console.print(table, "", soft_wrap=False)
    console.print(printable(summary.findings.answer), end="\n\n", soft_wrap=False)
    for line in _model(summary):
        console.print(printable(line))
    if errors := errors or summary.errors:
        console.print()
        console.print(
            printable(f"Where it fails: {wording.where_it_fails(errors)}"), soft_wrap=False
        )


def _model(summary: Summary) -> Iterator[str]:
    title = METRICS[summary.metric].title
    yield f"Model: {wording.model_in_brief(summary.ensemble.chosen)}"
    yield f"Test {title}: {wording.score_in_full(summary.test)}"
    yield from (f"  {each.name}: {_baseline(each)}" for each in summary.baselines)
    if summary.test.looks > 1:
        yield f"  This run has now scored its test set {summary.test.looks} times."
    for name, score in summary.held_out.items():
        yield f"{name} {title}: {wording.score_in_full(score)}"


def _baseline(baseline: Baseline) -> str:
    if baseline.test is None:
        return f"not tested; {wording.figure(baseline.validation)} on validation"
    return wording.figure(baseline.test.score)


def _effects(summary: Summary) -> Table:
    rows = (
        (name, f"{each.mean:+.3f}", f"{each.low:+.3f} to {each.high:+.3f}", each.verdict)
        for name, each in sorted(summary.effects.items(), key=lambda item: -item[1].mean)
    )
    return plain_table(("source", ">effect", ">90% interval", "verdict"), rows)


def _finalists(summary: Summary) -> Table:
    findings = summary.findings
    best = findings.recommended.recipe
    leads = next((each.differences for each in findings.finalists if each.recipe == best), {})

    def lead(roles: list[str]) -> str:
        return next((wording.change(leads[role]) for role in roles if role in leads), "")

    rows = (
        (
            ", ".join(findings.roles_of(each)),
            f"{each.score:.3f}",
            each.recipe.label.replace("+", " "),
            lead(each.roles),
        )
        for each in findings.finalists
    )
    return plain_table(("on fresh seeds", ">score", "recipe", ">recommended leads by"), rows)
