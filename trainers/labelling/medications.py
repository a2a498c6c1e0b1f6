"""Makes a `tagging` source with the medication extractor, like MedNER in Mahajan et al. 2020."""

import re
from collections.abc import Iterable, Mapping, Sequence

from taskpick.spaces.errors import InputError
from taskpick.spaces.examples import Examples, Texts
from taskpick.trainers.features.medication.mentions import find_mentions
from taskpick.trainers.features.medication.rules import Mention

_TOKEN = re.compile(r"\d+(?:[.,]\d+)*|[^\W\d_]+|\S")


def tag_medications(sentences: Iterable[str], drugs: Mapping[str, str]) -> Examples:
    """Only sentences that name a drug, since an amount elsewhere is seldom a dose."""
    rows = []
    for sentence in sentences:
        mentions = find_mentions(sentence, drugs)
        if any(mention.type == "drug" for mention in mentions):
            rows.append(_tagged(sentence, mentions))
    if not rows:
        raise InputError(
            "no sentence of the notes names a known drug. Check the files and --text, or list "
            "more names with --drugs."
        )
    return Examples("tagging", [words for words, _ in rows], [tags for _, tags in rows])


def _tagged(sentence: str, mentions: Sequence[Mention]) -> tuple[Texts, tuple[str, ...]]:
    words: list[str] = []
    tags: list[str] = []
    done = 0
    for mention in mentions:
        outside = _TOKEN.findall(sentence, done, mention.start)
        inside = _TOKEN.findall(sentence, mention.start, mention.end)
        words += outside + inside
        tags += ["O"] * len(outside)
        tags += [f"{'I' if place else 'B'}-{mention.type}" for place in range(len(inside))]
        done = mention.end
    rest = _TOKEN.findall(sentence, done)
    return (*words, *rest), (*tags, *["O"] * len(rest))
