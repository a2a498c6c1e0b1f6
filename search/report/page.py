"""Filling the report's templates from a finished run."""

from datetime import UTC, datetime
from typing import Any

import jinja2
from markupsafe import Markup

from taskpick.search.console import duration, printable
from taskpick.search.report import leaderboard, wording
from taskpick.search.report.axis import Axis
from taskpick.search.report.charts import progress_chart, scatter_chart
from taskpick.search.store.summary import FinishedRun
from taskpick.trainers.statistics.errors import error_measure
from taskpick.trainers.statistics.metrics import METRICS


def render_report(run: FinishedRun) -> str:
    summary, details = run.summary, run.details
    metric = METRICS[summary.metric].title
    return (
        _environment()
        .get_template("page.html")
        .render(
            name=run.folder.root.absolute().name,
            spec=run.spec,
            spec_text=run.folder.spec.read_text(encoding="utf-8"),
            records=leaderboard.ranked(run.records),
            summary=summary,
            findings=summary.findings,
            details=details,
            errors=details.errors,
            holds_text=details != details.without_text(),
            metric=metric,
            measure=error_measure(details.errors.kind),
            finished=datetime.fromtimestamp(summary.finished_at, UTC),
            progress_chart=progress_chart(run.records, summary.findings, metric),
            scatter_chart=scatter_chart(details.fit.points) if details.fit.points else None,
        )
    )


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_shown,
    )
    environment.globals |= {"Axis": Axis, "wording": wording, "leaderboard": leaderboard}
    environment.filters |= {
        "figure": wording.figure,
        "change": wording.change,
        "counted": wording.count,
        "duration": duration,
        "signed": "{:+.3f}".format,
        "thousands": "{:,}".format,
    }
    return environment


def _shown(value: Any) -> Any:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
