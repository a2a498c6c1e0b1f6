"""Chooses the linear learners that a run starts with."""

from taskpick.spaces.examples import Examples
from taskpick.spaces.reading.words import sentence_spans
from taskpick.spaces.recipe import KEY_SENTENCE, NGRAMS, Recipe
from taskpick.spaces.search_data import SearchData
from taskpick.spaces.spec.encoders import Encoder
from taskpick.spaces.spec.model import Spec
from taskpick.spaces.spec.training import Training

_READING = {"max_length", "passage_length"}
_FEWEST_SENTENCES = 4


def linear_recipes(spec: Spec, data: SearchData) -> list[Recipe]:
    """Give those over n-grams alone, and then each encoder's frozen vectors beside them."""
    by_default = data.defaults.linear and spec.search.trials != 0
    if not (by_default if spec.search.linear is None else spec.search.linear):
        return []
    alone = Encoder(name=NGRAMS).recipe((), {}, Training())
    recipes = {alone.encoder_label: alone}
    if _has_sentences_to_choose_from(data.train):
        recipes[KEY_SENTENCE] = alone.model_copy(update={"encoder": KEY_SENTENCE})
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


def _has_sentences_to_choose_from(train: Examples) -> bool:
    if train.form.shape != "text" or train.form.is_score:
        return False
    sample = train.texts[:100]
    return sum(len(sentence_spans(text)) for (text,) in sample) > _FEWEST_SENTENCES * len(sample)
