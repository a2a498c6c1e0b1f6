"""Tells from their names which of two columns holds a pair's first text."""

from collections.abc import Sequence

from taskpick.spaces.reading.names import TEXT_PAIRS, TEXTS, name_key


def is_reversed(found: Sequence[object], trained_on: Sequence[str]) -> bool:
    """Tell whether either of two names belongs in the other's place.

    The model's own names decide. Failing those, usual ones such as `hypothesis` do.
    """
    if len(found) != 2:
        return False
    first, second = (name_key(str(name)) for name in found)
    own = [tuple(map(name_key, trained_on))] if len(trained_on) == 2 else []
    usual = [pair for pair in TEXT_PAIRS if not TEXTS.intersection(pair)]
    for pairs in (own, usual):
        if any(first == a or second == b for a, b in pairs):
            return False
        if any(first == b or second == a for a, b in pairs):
            return True
    return False
