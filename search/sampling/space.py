"""A spec's recipes as Optuna parameters."""

from collections.abc import Collection, Mapping

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from pydantic import ValidationError

from taskpick.search.sampling.domain import ENCODER, Domain
from taskpick.spaces.recipe import Recipe
from taskpick.spaces.spec.model import Range, Setting, Spec
from taskpick.spaces.spec.training import Training

Params = dict[str, Setting]

_SWITCH = CategoricalDistribution([False, True])


def source_param(source: str) -> str:
    return f"source.{source}"


class RecipeSpace:
    """The recipes that a search may sample, and their two forms."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.encoders = {encoder.label: encoder for encoder in spec.encoders}
        self.distributions: dict[str, BaseDistribution] = {
            **{source_param(name): _SWITCH for name in spec.sources},
            ENCODER: CategoricalDistribution(list(self.encoders)),
            **{name: _distribution(name, values) for name, values in spec.ranges.items()},
        }
        self.domain = Domain(
            self.distributions,
            sources=map(source_param, spec.sources),
            required=[source_param(name) for name, each in spec.sources.items() if each.required],
            together=[[*map(source_param, group)] for group in spec.search.together],
            max_sources=spec.search.max_sources,
        )

    def recipe(self, params: Mapping[str, Setting]) -> Recipe:
        sources = [name for name in self.spec.sources if params[source_param(name)]]
        drawn = {name: params[name] for name in self.spec.ranges}
        return self.spec.recipe(self.encoders[str(params[ENCODER])], sources, drawn)

    def params(self, recipe: Recipe) -> Params:
        """Empty if the recipe has an encoder or a setting that the search cannot draw."""
        params: Params = {
            **{source_param(name): name in recipe.sources for name in self.spec.sources},
            ENCODER: recipe.encoder_label,
            **{name: getattr(recipe.training, name) for name in self.spec.ranges},
        }
        drawable = all(_holds(each, params[name]) for name, each in self.distributions.items())
        return params if drawable and self.recipe(params) == recipe else {}

    def with_sources(self, recipe: Recipe, sources: Collection[str]) -> Recipe:
        chosen = self.spec.recipe(self.spec.encoders[0], sources)
        return recipe.model_copy(update={"sources": chosen.sources, "weights": chosen.weights})


def _holds(distribution: BaseDistribution, value: Setting) -> bool:
    if isinstance(distribution, FloatDistribution | IntDistribution):
        return isinstance(value, int | float) and distribution.low <= value <= distribution.high
    return isinstance(distribution, CategoricalDistribution) and value in distribution.choices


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
