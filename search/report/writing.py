"""Writes a finished run's page and, on request, the files for a paper."""

import os
from pathlib import Path
from typing import Any

from taskpick.search.report.page import render_report
from taskpick.search.report.paper import write_paper
from taskpick.search.store.folder import RunFolder
from taskpick.search.store.overwriting import refuse_overwrite
from taskpick.search.store.summary import FinishedRun
from taskpick.spaces.errors import InputError
from taskpick.spaces.files import write_atomically


def write_report(
    run: str | os.PathLike[str],
    *,
    paper: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    no_text: bool = False,
) -> dict[str, Any]:
    """Write the report of the finished run in the folder `run`, as `taskpick report` does.

    The page goes to `out`, by default the run's `report.html`. `no_text` leaves the data's text out
    of it. `paper` is a folder for tables, figures, methods and references. Returns the page's path
    as `report`, the paper's files as `paper`, and what `summary.json` holds as `summary`.
    """
    folder = RunFolder(Path(run))
    page = Path(out) if out else folder.report
    if page.is_dir() or page.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out: {page} is not an HTML file's name. Give one that ends in .html.")
    refuse_overwrite(page, run)
    finished = FinishedRun.load(folder)
    files = [] if paper is None else write_paper(finished, Path(paper))
    write_atomically(page, render_report(finished.without_text() if no_text else finished))
    return {
        "report": str(page),
        "paper": [*map(str, files)],
        "summary": finished.summary.model_dump(mode="json"),
    }
