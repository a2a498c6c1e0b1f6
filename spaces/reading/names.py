"""The names that people give their columns."""

import re

from taskpick.spaces.reading.cells import name_key

_STEMS = ("sentence", "sent", "s", "text", "question", "q", "string", "term", "phrase", "note")

TEXT_PAIRS = [
    *((f"{stem}{a}", f"{stem}{b}") for stem in _STEMS for a, b in ("12", "ab")),
    ("1string", "2string"),
    ("premise", "hypothesis"),
    ("evidence", "claim"),
    ("chq", "faq"),
    ("text", "textpair"),
    ("question", "answer"),
    ("question", "sentence"),
    ("query", "passage"),
    ("query", "document"),
]
TEXTS = {"text", "sentence", "tokens", "words", "context", "content", "note", "utterance"}

_LABELS = {"target", "y", "value", "quality", "gs", "sim", "isduplicate", "mean", "average"}
_LABEL_ENDINGS = re.compile(
    r"(score|labels?|similarity|relatedness|rating|judge?ment|gold|class|category|sentiment"
    r"|entailment|tags)$"
)
_RATER = re.compile(r"(rater|annotator|judge|coder|reviewer|expert).+|(score|rating|label|r)\d+")
_ID = re.compile(r"(^|[\W_])(id|idx|index|uid|guid|pid|qid|row)([\W_]|\d|$)|^unnamed|^#?$", re.I)
_MADE_UP = re.compile(
    r"_|[a-z]{3}[ .]?\d$|[a-z]{2}[A-Z]|(?i:^([abxy]|left|right|first|second|old|new|source|original"
    r"|reference|candidate|input|title|description|name|id|date|comment|message|body|report)s?$)"
)


def is_label(name: str) -> bool:
    key = name_key(name.rpartition(".")[2].partition("(")[0])
    return key in _LABELS or _LABEL_ENDINGS.search(key) is not None


def is_rater(name: str) -> bool:
    return _RATER.fullmatch(name_key(name)) is not None and not is_id(name)


def is_id(name: str) -> bool:
    return _ID.search(name.strip()) is not None or re.search(r"[a-z]I[dD]$", name) is not None


def is_text(name: str) -> bool:
    key = name_key(name)
    return key in TEXTS or any(key in pair for pair in TEXT_PAIRS)


def is_known(name: str) -> bool:
    """Whether a cell that holds this is likely to be in a header."""
    return is_text(name) or name_key(name) == "id" or (len(name.split()) == 1 and is_label(name))


def is_made_up(name: str) -> bool:
    """Whether a word reads as a column's name and not as a term, such as `col_a` or `left`."""
    return _MADE_UP.search(name.strip()) is not None
