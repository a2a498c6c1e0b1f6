"""Chooses the linear learners that a run starts with."""

from taskpick.spaces.recipe import NGRAMS, Recipe
from taskpick.spaces.search_data import SearchData
from taskpick.spaces.spec.encoders import Encoder
from taskpick.spaces.spec.model import Spec
from taskpick.spaces.spec.training import Training

_READING = {"max_length", "passage_length"}


def linear_recipes(spec: Spec, data: SearchData) -> list[Recipe]:
    """Give n-grams alone, and then each encoder's frozen vectors beside them."""
    by_default = data.defaults.linear and spec.search.trials != 0
    if not (by_default if spec.search.linear is None else spec.search.linear):
        return []
    alone = Encoder(name=NGRAMS).recipe((), {}, Training())
    recipes = {alone.encoder_label: alone}
    for tuned in (spec.recipe(encoder, ()) for encoder in spec.encoders):
        frozen = {
            "encoder": tuned.encoder,
            "revision": tuned.revision,
            "prompt": tuned.prompt,
            # Without training, the mean of a text's tokens says more than its first token does.
            "mode": tuned.mode if data.train.form.shape == "pair" else "bi",
            "training": Training(**tuned.training.model_dump(include=_READING)),
        }
        recipe = alone.model_copy(update=frozen)
        recipes.setdefault(recipe.encoder_label, recipe)
    return [*recipes.values()]
