"""Finds the parts of a medication instruction, each as a span of characters."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import pairwise

from taskpick.trainers.features.medication.drugs import COMMON_DRUGS, STEMMED_NAME
from taskpick.trainers.features.medication.quantities import (
    Quantity,
)
from taskpick.trainers.features.medication.rules import Mention, apply_rules, lower_in_place
from taskpick.trainers.features.words import STOP_WORDS, WORD, words


def find_mentions(text: str, drugs: Mapping[str, str] | None = None) -> list[Mention]:
    """Find mentions in order, never overlapping. `drugs` maps more names to generic names."""
    found: list[Mention] = []
    taken: set[int] = set()

    def keep(candidates: Iterator[Mention]) -> None:
        for mention in candidates:
            if taken.isdisjoint(span := range(mention.start, mention.end)):
                taken.update(span)
                found.append(mention)
        found.sort(key=lambda mention: mention.start)

    keep(apply_rules(text))
    keep(_listed_drugs(text, drugs or {}))
    keep(_unlisted_drugs(text, list(found)))
    return _with_strengths(text, found)


def _listed_drugs(text: str, drugs: Mapping[str, str]) -> Iterator[Mention]:
    tokens = list(WORD.finditer(lower_in_place(text)))
    for length in (4, 3, 2, 1):
        for first in range(len(tokens) - length + 1):
            run = tokens[first : first + length]
            name = " ".join(token[0] for token in run)
            # Exported drug lists hold stray entries such as "A" and "of".
            if len(name) < 3 or name in STOP_WORDS:
                continue
            generic = drugs.get(name) or COMMON_DRUGS.get(name)
            if generic or STEMMED_NAME.fullmatch(name):
                yield Mention(run[0].start(), run[-1].end(), "drug", generic or name)


_BRACKETED = re.compile(r" ?[\[(]([A-Z][A-Za-z/ -]{3,40})[\])]")
_LAST_WORD = re.compile(r"(?<![\w-])([A-Za-z]{4,30}) $")
_NOT_NAMES = STOP_WORDS | {
    *("take", "takes", "taking", "took", "give", "given", "inject", "infuse", "apply", "instill"),
    *("administer", "administered", "start", "started", "continue", "increase", "decrease", "then"),
    *(
        "dose",
        "doses",
        "dosage",
        "received",
        "receiving",
        "about",
        "approximately",
        "after",
        "than",
    ),
    *("total", "maximum", "exceed", "only", "using", "containing", "least", "additional", "plus"),
    *("ingested", "ingestion", "respectively", "prescribed", "every", "each", "over", "under"),
    *("therapy", "treatment", "sodium", "hydrochloride", "sulfate", "acetate", "bolus", "drink"),
}


def _unlisted_drugs(text: str, known: list[Mention]) -> Iterator[Mention]:
    """Find unlisted drugs: a brand in brackets, or the word before an amount of a substance."""
    for mention in known:
        if mention.type == "drug" and (brand := _BRACKETED.match(text, mention.end)):
            yield Mention(*brand.span(1), "drug", mention.value)
        if isinstance(mention.value, Quantity) and mention.value.unit.startswith(
            ("mg", "unit", "%")
        ):
            before = _LAST_WORD.search(text, max(0, mention.start - 32), mention.start)
            if before and words(before[1])[0] not in _NOT_NAMES:
                yield Mention(*before.span(1), "drug", before[1].lower())


_CONCENTRATIONS = ("/ml", "/each", "/mg")


def _with_strengths(text: str, mentions: list[Mention]) -> list[Mention]:
    """An amount is a strength where it describes the product rather than what is taken."""
    strengths = set()
    for first, second in pairwise(mentions):
        if not text[first.end : second.start].strip(" ()[],-"):
            if first.type == "drug":
                strengths.add(second)
            if second.type == "form":
                strengths.add(first)

    def is_strength(mention: Mention) -> bool:
        unit = mention.value.unit if isinstance(mention.value, Quantity) else ""
        described = mention in strengths and unit in ("mg", "unit", "meq", "mg/hour")
        return mention.type == "dose" and (described or unit.endswith(_CONCENTRATIONS))

    return [replace(each, type="strength") if is_strength(each) else each for each in mentions]
