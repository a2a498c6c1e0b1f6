"""Defines the patterns for every part of an instruction but the drug's name."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from taskpick.trainers.features.medication import vocabulary
from taskpick.trainers.features.medication.quantities import (
    DAYS,
    NUMBER,
    RANGE,
    UNITS,
    Quantity,
    any_of,
    number,
    phrase,
    quantity,
)

Attribute = Literal["drug", "strength", "form", "route", "dose", "frequency", "duration"]
AS_NEEDED = "as needed"
TIME_OF_DAY = "time of day"


@dataclass(frozen=True)
class Mention:
    start: int
    end: int
    type: Attribute
    value: Quantity | str
    """Normalised. A frequency is a number of times `/day`, `AS_NEEDED` or `TIME_OF_DAY`."""


def _amount(match: re.Match[str]) -> Quantity:
    scale, unit = UNITS[phrase(match["unit"])]
    for part in match["per"].casefold().replace("per ", "/").split("/")[1:]:
        per = _PER_PART.fullmatch(part.strip())
        assert per is not None
        size, name = UNITS.get(per["name"]) or (1.0, _PER.get(per["name"]) or per["name"])
        scale /= size * (number(per["count"] or "1") or 1)
        unit += f"/{name}"
    amount = quantity(match, scale, unit)
    # "5-325 mg" is not a range but two ingredients. As in "5/325 mg", the first is kept.
    return Quantity(amount.low, amount.low, unit) if amount.high > 10 * amount.low > 0 else amount


def _interval(match: re.Match[str]) -> Quantity:
    days = quantity(match, DAYS[phrase(match["time"])], "day")
    return Quantity(1 / (days.high or 1), 1 / (days.low or 1), "/day")


def _rate(match: re.Match[str]) -> Quantity:
    multiple = vocabulary.MULTIPLES[phrase(match["multiple"] or "once")]
    return quantity(match, multiple / DAYS[phrase(match["time"])], "/day")


def _named_rate(match: re.Match[str]) -> Quantity:
    rate = vocabulary.TIMES_A_DAY[phrase(match[0])]
    return Quantity(rate, rate, "/day")


def _length(match: re.Match[str]) -> Quantity:
    return quantity(match, DAYS[phrase(match["time"])], "day")


_PER = {
    **dict.fromkeys(("act", "actuation", "puff", "spray", "inh", "dose", "tab", "tablet"), "each"),
    **dict.fromkeys(("d", "day"), "day"),
    **dict.fromkeys(("h", "hr", "hour"), "hour"),
    **dict.fromkeys(("m2", "m²", "m(2)"), "m2"),
    **{name: name for name in ("kg", "min", "week")},
}
_PER_NAME = any_of([*_PER, "ml", "l", "g", "mg"])
_PER_PART = re.compile(rf"(?P<count>[\d.]+)?\s?(?P<name>{_PER_NAME})")
_PER_PARTS = rf"(?P<per>(?:\s?(?:/|per )\s?(?:\d{{1,4}}(?:\.\d+)?\s?)?{_PER_NAME}){{0,3}})"
_TIME = rf"(?P<time>{any_of(DAYS)})"
_FORM = any_of(vocabulary.FORMS)
_UNIT = rf"(?P<unit>{any_of(UNITS)})"

# Where two rules match the same characters, the earlier one wins.
_RULES: list[tuple[Attribute, str, Callable[[re.Match[str]], Quantity | str]]] = [
    ("frequency", r"once or twice (?:daily|a day|per day)", lambda m: Quantity(1, 2, "/day")),
    ("frequency", rf"(?:once\s)?(?:every|q\.?)\s?(?:{RANGE}[\s-]?)?{_TIME}", _interval),
    (
        "frequency",
        rf"(?:{RANGE}[\s-]?(?:times?|x)|(?P<multiple>{any_of(vocabulary.MULTIPLES)}))"
        rf"[\s-]?(?:(?:a|an|per|each|every)[\s-]|/)?{_TIME}",
        _rate,
    ),
    (
        "duration",
        rf"(?:for|x|\u00d7|over)\s?(?:the next |up to )?(?:{RANGE}[\s-]?|an? ){_TIME}",
        _length,
    ),
    ("duration", rf"{RANGE}[\s-]{_TIME}(?=\s(?:course|of (?:treatment|therapy)))", _length),
    ("dose", rf"{RANGE}(?:/{NUMBER})?[\s-]?{_UNIT}{_PER_PARTS}(?!/)", _amount),
    ("strength", rf"{RANGE}\s?%(?=\s(?:[a-z]+\s)?{_FORM}\b)", lambda m: quantity(m, 1, "%")),
    ("dose", rf"{RANGE}(?=[\s-]?{_FORM}\b)", lambda m: quantity(m, 1, "")),
    ("dose", rf"(?<=take ){RANGE}(?!\s?(?:times?|{any_of(DAYS)})\b)", lambda m: quantity(m, 1, "")),
    ("frequency", any_of(vocabulary.TIMES_A_DAY), _named_rate),
    ("frequency", any_of(vocabulary.TIMES_OF_DAY), lambda m: TIME_OF_DAY),
    ("frequency", any_of(vocabulary.AS_NEEDED), lambda m: AS_NEEDED),
    ("route", any_of(vocabulary.ROUTES), lambda m: vocabulary.ROUTES[phrase(m[0])]),
    ("form", _FORM, lambda m: vocabulary.FORMS[phrase(m[0])]),
]
# A form may follow its count with no space, as in "2tabs".
_COMPILED = [
    (
        attribute,
        re.compile(rf"(?<![a-z])(?!(?<=[\d.,])\d){pattern}(?:(?![a-z\d])|(?={_FORM}\b))", re.ASCII),
        value,
    )
    for attribute, pattern, value in _RULES
]


def lower_in_place(text: str) -> str:
    """Lower the case and unify micro signs and spaces, keeping each character's position."""
    return text.replace("\u0130", "I").lower().replace("\u00b5", "\u03bc").replace("\u00a0", " ")


def apply_rules(text: str) -> Iterator[Mention]:
    lowered = lower_in_place(text)
    for attribute, pattern, value in _COMPILED:
        for match in pattern.finditer(lowered):
            yield Mention(*match.span(), attribute, value(match))
