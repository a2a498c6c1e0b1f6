"""Chooses the head for a kind of data set and an encoder's mode."""

from taskpick.spaces.kinds import KINDS, Kind
from taskpick.spaces.recipe import Mode
from taskpick.trainers.kinds.classes import ClassHead, PairHead, TagHead
from taskpick.trainers.kinds.head import Head
from taskpick.trainers.kinds.similarity import CosineHead, ScoreHead


def new_head(kind: Kind, mode: Mode, width: int, classes: int) -> Head:
    """Make an untrained head for features that are `width` wide."""
    form = KINDS[kind]
    two_vectors = form.shape == "pair" and mode == "bi"
    match form.label:
        case "score":
            return CosineHead() if two_vectors else ScoreHead(width)
        case "class":
            return (PairHead if two_vectors else ClassHead)(width, classes)
        case "tags":
            return TagHead(width, classes)
