"""A reproduction's outcome as lines of text."""

from collections.abc import Iterator

from taskpick.search.reproducing.listing import aligned
from taskpick.search.reproducing.outcomes import Obtained, Outcome

_NOT_COMPARABLE = (
    "This run used open data and small stand-in encoders. The papers' figures are from the n2c2 "
    "data, and cannot be compared with these."
)


def outcome_lines(outcome: Outcome) -> Iterator[str]:
    is_open = outcome.data == "open"
    published = "published, on n2c2" if is_open else "published"
    header = ["set", published, "obtained", "95% interval", "seeds", ""]
    yield f"{outcome.paper}, Pearson on {'open data' if is_open else 'your files'}"
    if is_open:
        yield _NOT_COMPARABLE
    rows = [
        [row.name, row.set, f"{row.published:.4f}", *_cells(row.obtained, ".4f"), row.about]
        for row in outcome.rows
    ]
    yield from ["", *aligned([["row", *header], *rows])]
    claims = [
        [
            each.name,
            each.set,
            f"{each.published:+.4f}",
            *_cells(each.obtained, "+.4f"),
            each.verdict,
        ]
        for each in outcome.claims
    ]
    if claims:
        yield from ["", *aligned([["finding, as a difference", *header], *claims])]
    if any(each.obtained and each.obtained.seeds == 1 for each in outcome.rows):
        yield "\nWith one seed, an interval leaves out the noise of training. --seeds 3 adds it."
    if not all(each.obtained for each in outcome.rows):
        yield "\nA member of each row without a score failed. trials.csv gives the reason."
    yield f"Run folder: {outcome.run}"


def _cells(obtained: Obtained | None, form: str) -> list[str]:
    if obtained is None:
        return ["none", "", "0"]
    interval = f"{obtained.low:{form}} to {obtained.high:{form}}"
    return [f"{obtained.score:{form}}", interval, str(obtained.seeds)]
