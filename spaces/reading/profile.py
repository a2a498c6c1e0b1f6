"""What a column looks like, judged from its name and its first cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

from taskpick.spaces.reading import names
from taskpick.spaces.reading.cells import means_no_number, name_key, number
from taskpick.spaces.reading.table import Cells


@dataclass(frozen=True, eq=False)
class Profile:
    position: int
    name: str | None
    cells: Sequence[Any]
    """Those that are not empty."""

    @cached_property
    def key(self) -> str:
        return name_key(self.name or "")

    @property
    def title(self) -> str | int:
        return self.name or self.position

    @cached_property
    def holds_lists(self) -> bool:
        return any(isinstance(cell, list) for cell in self.cells)

    @cached_property
    def values(self) -> list[str]:
        return [cell.strip() for cell in self.cells if isinstance(cell, str)]

    @cached_property
    def distinct(self) -> int:
        return len({value.casefold() for value in self.values})

    @cached_property
    def numbers(self) -> list[float]:
        """The values, if most are numbers."""
        present = [value for value in self.values if not means_no_number(value)]
        found = [value for value in map(number, present) if value is not None]
        return found if len(found) > len(present) / 2 else []

    @property
    def graded(self) -> bool:
        return any(not value.is_integer() for value in self.numbers)

    @property
    def binary(self) -> bool:
        return set(self.numbers) == {0, 1}

    @cached_property
    def repeats_few_words(self) -> bool:
        short = all(len(value) <= 40 and len(value.split()) <= 3 for value in self.values)
        return short and 0 < self.distinct <= min(len(self.values) / 2, 100)

    @cached_property
    def prose(self) -> bool:
        if self.numbers or self.repeats_few_words or not self.values:
            return False
        wordy = sum(" " in value or not value.isascii() for value in self.values)
        lettered = sum(any(map(str.isalpha, value)) for value in self.values)
        return wordy >= 0.3 * len(self.values) and lettered >= 0.5 * len(self.values)

    @cached_property
    def identifies(self) -> bool:
        """Whether it numbers or codes the rows."""
        if self.name is not None and names.is_id(self.name):
            return True
        if self.prose or self.graded or not self.values:
            return False
        if not self.numbers:
            coded = sum(any(map(str.isdigit, value)) for value in self.values)
            return coded == len(self.values) and not self.repeats_few_words
        counting = len(self.numbers) > 6 and all(a < b for a, b in pairwise(self.numbers))
        padded = any(len(value) > 2 and value.startswith("00") for value in self.values)
        return counting or padded or max(self.numbers) > 1000

    @property
    def in_blocks(self) -> bool:
        """Whether equal values stand together, as those of a topic or an author do."""
        changes = sum(a != b for a, b in pairwise(self.values))
        return changes < max(2 * self.distinct, len(self.values) / 50)


def profile_columns(header: Sequence[str], sample: Sequence[Cells], width: int) -> list[Profile]:
    return [
        Profile(
            position,
            header[position] if header else None,
            [row[position] for row in sample if position < len(row) and str(row[position]).strip()],
        )
        for position in range(width)
    ]
