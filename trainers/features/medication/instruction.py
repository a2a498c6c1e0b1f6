"""Gathers what a text says about a medication, and compares two such texts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from taskpick.spaces.examples import Texts
from taskpick.spaces.spec.ensemble import Ensemble
from taskpick.trainers.features.group import FeatureGroup
from taskpick.trainers.features.medication.mentions import find_mentions
from taskpick.trainers.features.medication.quantities import Quantity
from taskpick.trainers.features.medication.rules import AS_NEEDED, TIME_OF_DAY, Attribute
from taskpick.trainers.features.word_lists import read_drugs
from taskpick.trainers.features.words import jaccard

_ONE = Quantity(1, 1, "")


@dataclass(frozen=True)
class Instruction:
    """Holds a text's attributes. Of several amounts, as in a taper, the first counts."""

    names: Mapping[str, frozenset[str]]
    """The `drug`, `form` and `route` names."""
    amounts: Mapping[str, Quantity | None]
    """The `strength`, `dose`, `frequency`, `duration` and `daily_dose`."""
    as_needed: bool


def read_instruction(text: str, drugs: Mapping[str, str] | None = None) -> Instruction:
    mentions = find_mentions(text, drugs)

    def first(attribute: Attribute) -> Quantity | None:
        values = (each.value for each in mentions if each.type == attribute)
        return next((value for value in values if isinstance(value, Quantity)), None)

    def names(attribute: Attribute) -> frozenset[str]:
        values = (each.value for each in mentions if each.type == attribute)
        return frozenset(value for value in values if isinstance(value, str))

    # "Twice daily in the morning and at night" names its times without adding to them.
    times = sum(each.value == TIME_OF_DAY for each in mentions)
    frequency = first("frequency") or (Quantity(times, times, "/day") if times else None)
    strength, dose = first("strength"), first("dose")
    return Instruction(
        names={attribute: names(attribute) for attribute in ("drug", "form", "route")},
        amounts={
            "strength": strength,
            "dose": dose,
            "frequency": frequency,
            "duration": first("duration"),
            "daily_dose": _daily_dose(strength, dose, frequency),
        },
        as_needed=AS_NEEDED in names("frequency"),
    )


def _daily_dose(
    strength: Quantity | None, dose: Quantity | None, frequency: Quantity | None
) -> Quantity | None:
    if dose and dose.unit.endswith("/day"):
        return dose
    if frequency is None or not (dose or strength):
        return None
    each = dose or _ONE
    if strength:
        substance, _, per = strength.unit.partition("/")
        if each.unit == per.replace("each", ""):
            each = each.times(strength, substance)
        elif dose is None:
            return None
    return each.times(frequency, f"{each.unit}/day")


class Medication(FeatureGroup):
    drugs: dict[str, str]

    @classmethod
    def build(cls, settings: Ensemble, pairs: Sequence[Texts]) -> Self:
        return cls(drugs=read_drugs(settings.drugs) if settings.drugs else {})

    def compare(self, first: str, second: str) -> dict[str, float]:
        """An attribute agrees or differs by degrees, and does neither unless both texts give it."""
        a, b = read_instruction(first, self.drugs), read_instruction(second, self.drugs)
        likeness: dict[str, float | None] = {}
        for name, these in a.names.items():
            likeness[name] = jaccard(these, b.names[name]) if these and b.names[name] else None
        for name, this in a.amounts.items():
            that = b.amounts[name]
            likeness[name] = this.likeness(that) if this and that else None

        features = {
            "attributes_shared": sum(v is not None for v in likeness.values()) / len(likeness),
            "as_needed_differs": float(a.as_needed != b.as_needed),
        }
        for name, value in likeness.items():
            features[f"{name}_agrees"] = value or 0.0
            features[f"{name}_differs"] = 0.0 if value is None else 1 - value
        return features
