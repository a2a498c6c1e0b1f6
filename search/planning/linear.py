"""Chooses the linear learners that a run starts with, and the checkpoints that they promote."""

from collections.abc import Sequence

from taskpick.search.store.study import TrialRecord
from taskpick.spaces.examples import Examples
from taskpick.spaces.reading.words import sentence_spans
from taskpick.spaces.recipe import KEY_SENTENCE, NGRAMS, Recipe
from taskpick.spaces.search_data import SearchData
from taskpick.spaces.spec.encoders import Encoder
from taskpick.spaces.spec.model import Spec
from taskpick.spaces.spec.training import Training

_READING = {"max_length", "passage_length"}
_FEWEST_SENTENCES = 4
_MOST_PROMOTED = 2


def linear_recipes(spec: Spec, data: SearchData) -> list[Recipe]:
    """Give those over n-grams alone, then each encoder's frozen vectors, then each checkpoint's."""
    by_default = data.defaults.linear and spec.search.trials != 0
    recipes = []
    if by_default if spec.search.linear is None else spec.search.linear:
        recipes.append(Encoder(name=NGRAMS).recipe((), {}, Training()))
        if _has_sentences_to_choose_from(data.train):
            recipes.append(Encoder(name=KEY_SENTENCE).recipe((), {}, Training()))
        # Without training, the mean of a text's tokens says more than its first token does.
        mode = {} if data.train.form.shape == "pair" else {"mode": "bi"}
        recipes += (frozen(spec, each.model_copy(update=mode)) for each in spec.encoders)
    if recipes or not any(each.automatic for each in spec.checkpoints):
        recipes += (frozen(spec, each) for each in spec.screened_encoders)
    unique: dict[str, Recipe] = {}
    for recipe in recipes:
        unique.setdefault(recipe.encoder_label, recipe)
    return [*unique.values()]


def frozen(spec: Spec, encoder: Encoder) -> Recipe:
    """Make the linear learner over an encoder's vectors, its head's outputs and n-grams."""
    tuned = spec.recipe(encoder, ())
    return Recipe(
        encoder=tuned.encoder,
        revision=tuned.revision,
        prompt=tuned.prompt,
        mode=tuned.mode,
        training=Training(**tuned.training.model_dump(include=_READING)),
        learner="linear",
        ngrams=True,
    )


def promoted_checkpoints(spec: Spec, records: Sequence[TrialRecord]) -> list[Encoder]:
    """List the checkpoints whose frozen pass beat every candidate encoder's, best first."""
    linear = [each for each in records if each.stage == "linear"]
    scores = {each.recipe.checkpoint: each.score for each in linear if each.score is not None}
    candidates = {each.checkpoint for each in spec.encoders}
    if any(each.status == "running" and each.recipe.checkpoint in candidates for each in linear):
        return []
    bar = max((scores[name] for name in candidates & scores.keys()), default=-1.0)
    encoders = (each.encoder for each in spec.checkpoints)
    ahead = [each for each in encoders if scores.get(each.checkpoint, -1.0) > bar]
    return sorted(ahead, key=lambda each: -scores[each.checkpoint])[:_MOST_PROMOTED]


def _has_sentences_to_choose_from(train: Examples) -> bool:
    if train.form.shape != "text" or train.form.is_score:
        return False
    sample = train.texts[:100]
    return sum(len(sentence_spans(text)) for (text,) in sample) > _FEWEST_SENTENCES * len(sample)
