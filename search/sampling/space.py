"""A spec's recipes as Optuna parameters."""

from collections.abc import Collection, Mapping

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from pydantic import ValidationError

from taskpick.spaces.recipe import Recipe
from taskpick.spaces.spec.model import Range, Setting, Spec
from taskpick.spaces.spec.training import Training

Params = dict[str, Setting]

ENCODER = "encoder"
SWITCH = CategoricalDistribution([False, True])


def source_param(source: str) -> str:
    return f"source.{source}"


class RecipeSpace:
    """The recipes that a search may sample, and their two forms."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.encoders = {encoder.label: encoder for encoder in spec.encoders}
        self.distributions: dict[str, BaseDistribution] = {
            **{source_param(name): SWITCH for name in spec.sources},
            ENCODER: CategoricalDistribution(list(self.encoders)),
            **{name: _distribution(name, values) for name, values in spec.ranges.items()},
        }

    def recipe(self, params: Mapping[str, Setting]) -> Recipe:
        sources = [name for name in self.spec.sources if params[source_param(name)]]
        drawn = {name: params[name] for name in self.spec.ranges}
        return self.spec.recipe(self.encoders[str(params[ENCODER])], sources, drawn)

    def with_sources(self, params: Mapping[str, Setting], sources: Collection[str]) -> Params:
        return {**params, **{source_param(name): name in sources for name in self.spec.sources}}


def _distribution(name: str, values: Range | tuple[Setting, ...]) -> BaseDistribution:
    if not isinstance(values, Range):
        return CategoricalDistribution(list(dict.fromkeys(values)))
    if _is_whole(name, values):
        return IntDistribution(int(values.low), int(values.high), log=values.log)
    return FloatDistribution(values.low, values.high, log=values.log)


def _is_whole(name: str, values: Range) -> bool:
    """The setting's own type decides, because `weight_decay: {low: 0, high: 1}` is not whole."""
    try:
        return isinstance(getattr(Training.model_validate({name: values.high}), name), int)
    except ValidationError:
        return False
