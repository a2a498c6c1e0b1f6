"""The common scale of a table's intervals."""

import math
from collections.abc import Iterable

_MOST_STEPS = 7


class Axis:
    def __init__(self, *values: Iterable[float | None]) -> None:
        known = [value for part in values for value in part if value is not None] or [0.0]
        low, high = min(known), max(known)
        margin = 0.06 * (high - low) or 0.01
        self._low, self._high = low - margin, high + margin

    def at(self, value: float) -> str:
        """A position for SVG."""
        return f"{(value - self._low) / (self._high - self._low):.2%}"

    @property
    def ticks(self) -> list[float]:
        least = (self._high - self._low) / _MOST_STEPS
        unit = 10.0 ** math.floor(math.log10(least))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= least)
        counts = range(math.ceil(self._low / step), math.floor(self._high / step) + 1)
        return [round(count * step, 12) for count in counts]
