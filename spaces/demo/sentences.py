"""Generates synthetic medication instructions from a seed. They are no medical advice."""

from dataclasses import dataclass
from random import Random

_WORDINGS: dict[str, tuple[tuple[str, ...], ...]] = {
    "drug": (
        ("acetaminophen", "tylenol"),
        ("ibuprofen", "advil"),
        ("furosemide", "lasix"),
        ("warfarin", "coumadin"),
        ("metformin", "glucophage"),
        ("sertraline", "zoloft"),
        ("atorvastatin", "lipitor"),
        ("omeprazole", "prilosec"),
    ),
    "dose": (("1 tablet", "one tab"), ("2 tablets", "two tabs"), ("half a tablet", "0.5 tab")),
    "frequency": (
        ("once daily", "qd"),
        ("twice daily", "bid"),
        ("at bedtime", "qhs"),
        ("as needed", "prn"),
    ),
}
_WEIGHTS = {"drug": 3.0, "dose": 0.75, "frequency": 1.25}
_TEMPLATES = (
    "take {drug} {dose} {frequency}",
    "{drug} {dose} by mouth {frequency}",
    "continue {drug} , {dose} {frequency}",
    "patient takes {dose} of {drug} {frequency}",
    "start {drug} {dose} po {frequency} with food",
)
_RATER_NOISE = 0.3

Meaning = dict[str, int]
"""Which drug, dose and frequency an instruction names, however it words them."""


@dataclass(frozen=True)
class Sentence:
    meaning: Meaning
    words: tuple[str, ...]
    tags: tuple[str, ...]

    @property
    def text(self) -> str:
        return " ".join(self.words)


def sentence(random: Random, like: Meaning | None = None) -> Sentence:
    """Draw an instruction. Each part has an even chance of being copied from `like`, if given."""
    meaning = {
        part: like[part] if like and random.random() < 0.5 else random.randrange(len(options))
        for part, options in _WORDINGS.items()
    }
    words: list[str] = []
    tags: list[str] = []
    for token in random.choice(_TEMPLATES).split():
        if (part := token.strip("{}")) in meaning:
            phrase = random.choice(_WORDINGS[part][meaning[part]]).split()
            words += phrase
            tags += [f"B-{part}"] + [f"I-{part}"] * (len(phrase) - 1)
        else:
            words.append(token)
            tags.append("O")
    return Sentence(meaning, tuple(words), tuple(tags))


def pair(random: Random) -> tuple[Sentence, Sentence]:
    first = sentence(random)
    return first, sentence(random, first.meaning)


def similarity(first: Sentence, second: Sentence, random: Random) -> float:
    """Score two instructions from 0 to 5, by how much of their meaning they share."""
    shared = sum(w for part, w in _WEIGHTS.items() if first.meaning[part] == second.meaning[part])
    return round(min(5.0, max(0.0, random.gauss(shared, _RATER_NOISE))), 2)
