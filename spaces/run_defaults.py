"""Puts on a run's data the defaults that the run keeps."""

from collections import Counter
from dataclasses import replace

from taskpick.spaces.examples import Decoding, Examples
from taskpick.spaces.kinds import names_in
from taskpick.spaces.prepare import Prepared
from taskpick.spaces.search_data import Defaults, SearchData


def with_defaults(prepared: Prepared, defaults: Defaults) -> Prepared:
    """Give every split of the target one way of decoding, from the training labels alone."""
    data = prepared.search
    decoding = decoding_for(data, defaults)

    def decoded(examples: Examples) -> Examples:
        return replace(examples, decoding=decoding)

    validation = data.validation and decoded(data.validation)
    return replace(
        prepared,
        search=replace(data, train=decoded(data.train), validation=validation, defaults=defaults),
        test=decoded(prepared.test),
        held_out={name: decoded(each) for name, each in prepared.held_out.items()},
    )


def decoding_for(data: SearchData, defaults: Defaults) -> Decoding:
    """Lower the threshold of a rare class, whose F1 counts as much as a common one's.

    No threshold is fitted to predictions, so the validation score gains no luck from it.
    """
    train, weight = data.train, defaults.rare_class_weight
    if train.form.shape == "words" or data.metric == "accuracy" or not weight:
        return Decoding(best_sequence=defaults.best_sequence)
    counts = Counter(name for label in train.gold for name in names_in(label))
    # A class that no training row has was never learned, so it gets no help.
    odds = (
        ((counts[name] + 1) / (len(train) - counts[name] + 1)) ** weight if counts[name] else 1.0
        for name in train.classes
    )
    return Decoding(tuple(round(each / (1 + each), 4) for each in odds), defaults.best_sequence)
