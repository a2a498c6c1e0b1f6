"""Checks that this machine has all that the requested rows need. Nothing here downloads."""

from collections.abc import Sequence
from pathlib import Path

from taskpick.search.console import progress
from taskpick.search.papers.design import Design, files_of
from taskpick.spaces.catalog.entries import catalog
from taskpick.spaces.catalog.fetch import is_present
from taskpick.spaces.errors import InputError
from taskpick.spaces.papers.paper import Keys, load_paper, origins, select_rows

Request = tuple[Design, list[str]]


def checked_requests(
    names: Sequence[str], is_open: bool, data: Path, out: Path, overrides: Sequence[str] = ()
) -> list[Request]:
    """Give each paper's design, with the rows to run."""
    requests, left_out = [], []
    for name, rows in select_rows(names).items():
        design = Design(load_paper(name), is_open, data.resolve(), out.resolve(), overrides)
        left_out += [design.paper.full_name(row) for row in rows if not design.can_run(row)]
        if runnable := [*filter(design.can_run, rows)]:
            requests.append((design, runnable))
    if left_out:
        reason = f"no small encoder stands in for {', '.join(left_out)}"
        if not requests:
            raise InputError(f"{reason}. Choose another row, or leave --open out.")
        progress.print(f"Left out: {reason}.")
    _require_everything(requests)
    return requests


def absent_parts(reference: Keys) -> list[str]:
    """Name the files, or the catalog set, that a data reference would not find."""
    absent = [path.name for path in files_of(reference) if not path.exists()]
    name = reference.get("use")
    return absent if name is None or is_present(catalog()[name]) else [*absent, name]


def _require_everything(requests: Sequence[Request]) -> None:
    """Raise one error for all that the rows of each design lack, with how to get it."""
    absent = dict.fromkeys(name for design, rows in requests for name in _absent(design, rows))
    if not absent:
        return
    advice = origins()
    public = [name for name in absent if name in catalog()]
    advice |= dict.fromkeys(public, f"Public data: `taskpick data fetch {' '.join(public)}`.")
    grouped: dict[str, list[str]] = {}
    for name in absent:
        grouped.setdefault(advice.get(name, "Named in an override."), []).append(name)
    lines = [f"  {', '.join(names)}\n    {text}" for text, names in grouped.items()]
    if len(public) < len(absent):
        lines.append(
            f"Your own files and folders were looked for in {requests[0][0].data}; --data names "
            "another folder. --open runs the same designs on public data."
        )
    raise InputError("\n".join(["nothing was trained, because these are missing:", *lines]))


def _absent(design: Design, rows: Sequence[str]) -> list[str]:
    paper, keys = design.paper, design.keys
    sources, encoders = paper.sources_of(rows), paper.encoders_of(rows)
    references = [keys["target"], *(v for name, v in keys["sources"].items() if name in sources)]
    if design.open:
        references += [{"use": paper.open.encoders[name].adapt_on} for name in encoders]
    folders = [name for name in encoders if design.encoder(name) is None]
    return [*(name for each in references for name in absent_parts(each)), *folders]
