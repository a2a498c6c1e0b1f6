"""Cuts a raw note into the rows that a tagger reads, and turns their tags back into spans."""

from collections.abc import Iterator, Sequence
from statistics import median
from typing import TypedDict

from taskpick.spaces.examples import Examples, Predictions
from taskpick.spaces.reading.words import Word, sentence_spans, split_words
from taskpick.trainers.labels.tags import allowed_steps, spans


class Entity(TypedDict):
    start: int
    end: int
    """Offsets count the characters of the note as given, so that `note[start:end]` is `text`."""
    type: str
    text: str
    score: float
    """The mean probability of its words' tags, each among those that may follow the last."""


def holds_documents(train: Examples) -> bool:
    """Tell whether a tagger's rows are whole texts, and not single sentences."""
    if train.form.shape != "words":
        return False
    return median(len(sentence_spans(" ".join(words))) for words in train.texts) > 1


def note_rows(note: str, *, whole: bool) -> list[list[Word]]:
    """Split a note as annotated documents are split for training."""
    rows = (
        [Word(text, start + a, start + b) for text, a, b in split_words(note[start:end])]
        for start, end in ([(0, len(note))] if whole else sentence_spans(note, eager=True))
    )
    return [words for words in rows if words]


def entities_in(
    note: str,
    words: Sequence[Word],
    tags: Sequence[str],
    outputs: Predictions,
    classes: Sequence[str],
) -> Iterator[Entity]:
    """Find one row's entities, given its words' tags and their (words, classes) probabilities."""
    chosen = [*map(classes.index, tags)]
    allowed = allowed_steps(classes)[[-1, *chosen[:-1]]]
    allowed[range(len(tags)), chosen] = True
    chances = outputs[range(len(tags)), chosen] / (outputs * allowed).sum(axis=1)
    for first, after, name in sorted(spans(tags)):
        start, end = words[first].start, words[after - 1].end
        score = float(f"{chances[first:after].mean():.4g}")
        yield Entity(start=start, end=end, type=name, text=note[start:end], score=score)
