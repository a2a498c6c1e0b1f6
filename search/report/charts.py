"""The report's two charts, as SVG."""

import io
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, cycle
from typing import TYPE_CHECKING

from markupsafe import Markup

from taskpick.search.store.findings import Findings
from taskpick.search.store.study import TrialRecord

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_INK, _FAINT = "#1d2733", "#8793a1"
_COLOURS = ("#1f6fb5", "#c2571a", "#17835a", "#9a4fa3", "#a58500", "#5f6b7a")
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "taskpick",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _FAINT,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
}


def progress_chart(records: Sequence[TrialRecord], findings: Findings, metric: str) -> Markup:
    scored = sorted(
        (record.run_seconds / 60, record.score, record.recipe.encoder_label)
        for record in records
        if record.score is not None and record.number not in findings.set_aside
    )
    with _axes(9, 2.8) as axes:
        labels = dict.fromkeys(label for _, _, label in scored)
        for label, colour, marker in zip(labels, cycle(_COLOURS), cycle("os^Dv")):
            x, y = ([row[i] for row in scored if row[2] == label] for i in (0, 1))
            axes.plot(x, y, marker, color=colour, markersize=4.5, alpha=0.8, label=label)
        best = list(accumulate((score for _, score, _ in scored), max))
        times = [minutes for minutes, _, _ in scored]
        axes.step(times, best, where="post", color=_INK, linewidth=1.2, label="best so far")
        expected = findings.recommended.score
        axes.axhline(expected, color=_FAINT, linestyle="--", label="expected with a new seed")
        axes.set(xlabel="minutes", ylabel=f"validation {metric}", xlim=(0, None))
        axes.legend(loc="center left", bbox_to_anchor=(1.01, 0.5))
        return _svg(axes)


def scatter_chart(points: Sequence[tuple[float, float]]) -> Markup:
    with _axes(4.2, 3.8) as axes:
        gold, predicted = zip(*points, strict=True)
        ends = [min(*gold, *predicted), max(*gold, *predicted)]
        axes.plot(ends, ends, color=_FAINT, linestyle="--", linewidth=1)
        axes.plot(gold, predicted, "o", color=_COLOURS[0], markersize=4, alpha=0.45, mew=0)
        axes.set(xlabel="gold", ylabel="predicted")
        return _svg(axes)


@contextmanager
def _axes(width: float, height: float) -> Iterator["Axes"]:
    # Before the import, which otherwise announces that it builds a font cache.
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    from matplotlib import style
    from matplotlib.figure import Figure

    # The browser draws the text, so glyphs that matplotlib's font lacks do not matter.
    with style.context(["default", _STYLE]), warnings.catch_warnings(action="ignore"):
        yield Figure((width, height), layout="constrained").subplots()


def _svg(axes: "Axes") -> Markup:
    buffer, figure = io.StringIO(), axes.get_figure(root=True)
    assert figure is not None
    figure.savefig(
        buffer, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
    )
    return Markup(buffer.getvalue()[buffer.getvalue().index("<svg") :])
