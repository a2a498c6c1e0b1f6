"""The `ensemble` section: what is shipped."""

from pydantic import PositiveFloat, PositiveInt

from taskpick.spaces.spec.section import Section


class Ensemble(Section):
    """How the shipped model is put together from the trials."""

    keep: PositiveInt = 8
    """How many of the best trials keep their weights, and so can be members."""
    keep_gigabytes: PositiveFloat = 10.0
    """The disk cap on kept weights. The best trial is always kept."""
