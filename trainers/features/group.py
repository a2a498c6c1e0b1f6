"""Defines what every feature group provides."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel

from taskpick.spaces.examples import Texts
from taskpick.spaces.spec.ensemble import Ensemble
from taskpick.trainers.labels.label_type import Floats

_LONGEST_TEXT = 2000
"""Characters compared of each text, because several features take quadratic time."""


class FeatureGroup(BaseModel):
    """Its fields are all that it knows, and are shipped with the model as JSON.

    A shipped combiner's weights follow the order and meaning of `compare`'s values, so a change
    to either needs a new model format.
    """

    @classmethod
    @abstractmethod
    def build(cls, settings: Ensemble, pairs: Sequence[Texts]) -> Self:
        """Build the group from the user's word lists and the training texts, without labels."""

    @abstractmethod
    def compare(self, first: str, second: str) -> dict[str, float]:
        """Give a pair's features. Every pair has the same ones, each between 0 and 1."""

    def table(self, pairs: Sequence[Texts]) -> Floats:
        """Return the features of many pairs, as (pairs, features)."""
        rows = (self.compare(a[:_LONGEST_TEXT], b[:_LONGEST_TEXT]) for a, b in pairs)
        return np.array([list(row.values()) for row in rows], dtype=np.float64)
