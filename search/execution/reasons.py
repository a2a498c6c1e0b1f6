"""Why a trial failed, in one line: `cause: details`. It is printed, so it holds no user's text."""

import re
import traceback
from collections.abc import Iterator

from taskpick.spaces.search_data import SearchData

OUT_OF_MEMORY = "out of memory"
NODE_DIED = "node died"
WORKER_DIED = "worker died"

_LONGEST = 400
_QUOTED = re.compile(r"(?<!\w)(['\"])(.{3,}?)\1")
_WORD = re.compile(r"[^\s'\"]+")
_PHRASE_WORDS = 3
_NO_MEMORY = re.compile(r"out of memory|can't allocate memory|low on memory", re.IGNORECASE)
# An actor is "unavailable" from when its node dies until Ray misses the node's heartbeats.
_NO_NODE = re.compile(r"node (has |was )?(died|terminated)|preempt|is unavailable", re.IGNORECASE)
_LESS_MEMORY = "Lower training.max_length or resources.parallel."


def raised(error: Exception, data: SearchData) -> str:
    if isinstance(error, MemoryError) or _NO_MEMORY.search(str(error)):
        return f"{OUT_OF_MEMORY}: an allocation failed. {_LESS_MEMORY}"
    frame = traceback.extract_tb(error.__traceback__)[-1]
    message = without_text(" ".join(str(error).split())[:_LONGEST], data)
    return f"{type(error).__name__}: {message} (in {frame.name}, line {frame.lineno})"


def lost(report: str) -> str:
    """From Ray's report on a worker that gave no answer."""
    if _NO_MEMORY.search(report):
        return f"{OUT_OF_MEMORY}: Ray ended the worker to save its node. {_LESS_MEMORY}"
    if _NO_NODE.search(report):
        return f"{NODE_DIED}: the cluster lost the machine that ran this trial"
    if "died unexpectedly" in report:
        return f"{WORKER_DIED}: it crashed or was killed, often for want of memory"
    last_line = report.strip().rpartition("\n")[2].strip()
    return f"{WORKER_DIED}: {last_line[:_LONGEST] or 'Ray gave no reason'}"


def too_slow(minutes: float) -> str:
    return f"time limit: stopped after {minutes:g} minutes (resources.trial_minutes)"


def without_text(message: str, data: SearchData) -> str:
    """`message` without the quotations, and runs of a few words, that occur in the data."""
    sets = (data.train, data.scored, *data.sources.values())
    corpus = "\n".join(" ".join(" ".join(row).split()) for each in sets for row in each.texts)
    corpus = corpus.casefold()
    hidden = [False] * len(message)
    for start, end in _excerpts(message):
        if message[start:end].strip(".,;:()[]").casefold() in corpus:
            hidden[start:end] = [True] * (end - start)
    marked = "".join("\0" if hide else char for char, hide in zip(message, hidden, strict=True))
    return re.sub(r"\0(\s*\0)*", "[text]", marked)


def _excerpts(message: str) -> Iterator[tuple[int, int]]:
    yield from (match.span(2) for match in _QUOTED.finditer(message))
    words = [*_WORD.finditer(message)]
    for first, last in zip(words, words[_PHRASE_WORDS - 1 :], strict=False):
        yield first.start(), last.end()
