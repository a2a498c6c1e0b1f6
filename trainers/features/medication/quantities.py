"""Parses numbers, ranges and units as they are typed in instructions."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Quantity:
    low: float
    high: float
    unit: str
    """`mg` for any mass, `ml` for any volume, `day` for any time, and empty for a count."""

    def times(self, other: "Quantity", unit: str) -> "Quantity":
        return Quantity(self.low * other.low, self.high * other.high, unit)

    def likeness(self, other: "Quantity") -> float:
        """Give 1 when equal, 0.5 when one is twice the other, and 0 when the units differ."""
        smaller, larger = sorted((self.low + self.high, other.low + other.high))
        if self.unit != other.unit:
            return 0.0
        return smaller / larger if larger else 1.0


def any_of(phrases: Iterable[str]) -> str:
    """Make a pattern for any of the phrases, with a hyphen or spaces between their words."""
    longest_first = sorted(phrases, key=len, reverse=True)
    escaped = (r"[\s-]+".join(map(re.escape, phrase.split())) for phrase in longest_first)
    return f"(?:{'|'.join(escaped)})"


def spellings(table: Mapping[str, str]) -> dict[str, str]:
    """Turn {name: "spelling, spelling"} into {spelling: name}. Each name is a spelling too."""
    return {
        spelling: name
        for name, others in table.items()
        for spelling in filter(None, [name, *others.split(", ")])
    }


def phrase(typed: str) -> str:
    """Give the listed form of a phrase that `any_of` matched."""
    return re.sub(r"[\s-]+", " ", typed.casefold())


_COUNTING = "one two three four five six seven eight nine ten eleven twelve thirteen fourteen"
_NUMBER_WORDS: dict[str, float] = {
    **{word: value for value, word in enumerate(_COUNTING.split(), 1)},
    **{"fifteen": 15, "twenty": 20, "thirty": 30, "forty": 40, "sixty": 60, "ninety": 90},
    **{"twenty four": 24, "forty eight": 48, "seventy two": 72, "one and a half": 1.5},
    **dict.fromkeys(("half", "one half", "half a", "half of a", "a half", "½"), 0.5),
}
_DIGITS = r"(?:\d\s)?[13]/[24](?!\d)|\d{1,3}(?:,\d{3}){1,3}|\d{1,9}(?:\.\d{1,9})?|\.\d{1,9}"
NUMBER = rf"(?:{_DIGITS}|{any_of(_NUMBER_WORDS)}(?![a-z]))"
RANGE = rf"(?P<low>{NUMBER})(?:\s?\(\d+\))?(?:\s?(?:[-\u2013]|to|or)\s?(?P<high>{NUMBER}))?"

_SIZES = {
    (1.0, "mg"): "mg, mgs, milligram, milligrams",
    (1e-3, "mg"): "mcg, ug, \u03bcg, microg, microgram, micrograms",
    (1e3, "mg"): "g, gm, gram, grams",
    (1.0, "ml"): "ml, mls, cc, milliliter, milliliters, millilitre, millilitres",
    (5.0, "ml"): "tsp, teaspoon, teaspoons, teaspoonful, teaspoonfuls",
    (15.0, "ml"): "tbsp, tablespoon, tablespoons, tablespoonful",
    (1e3, "ml"): "l, liter, liters, litre, litres",
    (1.0, "unit"): "u, iu, unit, units, unt, international units",
    (1e6, "unit"): "mu, miu, million units",
    (1.0, "meq"): "meq",
    (1.0, "mmol"): "mmol",
}
UNITS = {spelling: size for size, typed in _SIZES.items() for spelling in typed.split(", ")}

_LENGTHS = {
    1 / 1440: "min, mins, minute, minutes",
    1 / 24: "h, hr, hrs, hour, hours, hourly",
    1.0: "d, day, days, daily, night, nights",
    7.0: "w, wk, wks, week, weeks, weekly",
    30.0: "mo, mos, month, months, monthly",
    365.0: "yr, yrs, year, years, yearly",
}
DAYS = {spelling: days for days, typed in _LENGTHS.items() for spelling in typed.split(", ")}


def number(typed: str) -> float:
    if phrase(typed) in _NUMBER_WORDS:
        return _NUMBER_WORDS[phrase(typed)]
    if "/" in typed:
        *whole, top, bottom = map(float, re.split(r"[\s/]", typed))
        return sum(whole) + top / bottom
    return float(typed.replace(",", ""))


def quantity(match: re.Match[str], scale: float, unit: str) -> Quantity:
    """Read the `RANGE` in a match, or give 1 where it was left out."""
    low = number(match["low"] or "1")
    low, high = sorted((low, number(match["high"]) if match["high"] else low))
    return Quantity(low * scale, high * scale, unit)
