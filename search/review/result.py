"""A finished run in the terminal: which sources helped, how sure that is, how good the model is."""

from rich import box
from rich.console import Console
from rich.table import Table

from taskpick.search.cli.terminal import printable
from taskpick.search.runs.summary import Summary
from taskpick.trainers.statistics.intervals import Score
from taskpick.trainers.statistics.metrics import METRICS


def print_result(summary: Summary, console: Console) -> None:
    for table in (_effects(summary), _finalists(summary)):
        if table.row_count:
            console.print(table, "", soft_wrap=False)
    console.print(printable(summary.findings.answer), end="\n\n", soft_wrap=False)

    title, shipped = METRICS[summary.metric].title, summary.ensemble.chosen
    trials = f"trial{'s' * (len(shipped.trials) > 1)} {', '.join(map(str, shipped.trials))}"
    parts = ", ".join([trials, *(f"{group} features" for group in shipped.features)])
    console.print(f"Model: {shipped.combiner} of {parts} ({shipped.transformers} transformers)")
    console.print(f"Test {title}: {_score(summary.test)}")
    if summary.test.looks > 1:
        console.print(f"  This run has now scored its test set {summary.test.looks} times.")
    for name, score in summary.held_out.items():
        console.print(f"{printable(name)} {title}: {_score(score)}")


def _score(score: Score) -> str:
    if score.score is None:
        return f"none, for lack of labels or of variation ({score.n:,} rows predicted)"
    return f"{score.score:.3f} (95% interval {score.low:.3f} to {score.high:.3f}, {score.n:,} rows)"


def _table(*titles: str) -> Table:
    return Table(*titles, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)


def _effects(summary: Summary) -> Table:
    table = _table("source", "effect", "90% interval", "verdict")
    for name, effect in sorted(summary.effects.items(), key=lambda item: -item[1].mean):
        interval = f"{effect.low:+.3f} to {effect.high:+.3f}"
        table.add_row(printable(name), f"{effect.mean:+.3f}", interval, effect.verdict)
    return table


def _finalists(summary: Summary) -> Table:
    table = _table("on fresh seeds", "score", "recipe", "difference (90% interval)")
    for finalist in summary.findings.finalists:
        differences = [
            f"{each.mean:+.3f} ({each.low:+.3f} to {each.high:+.3f}) from {baseline}"
            for baseline, each in finalist.differences.items()
            if "finalist" in finalist.roles and baseline not in finalist.roles
        ]
        table.add_row(
            ", ".join(finalist.roles),
            f"{finalist.score:.3f}",
            printable(finalist.recipe.label.replace("+", " ")),
            "\n".join(differences),
        )
    return table
