"""The head for each kind in each mode."""

from collections.abc import Callable

from taskpick.spaces.examples import Kind
from taskpick.spaces.recipe import Mode
from taskpick.trainers.kinds.classes import ClassHead, PairHead, TagHead
from taskpick.trainers.kinds.head import Head
from taskpick.trainers.kinds.similarity import CosineHead, ScoreHead

HEADS: dict[Kind, dict[Mode, Callable[[int, int], Head]]] = {
    "similarity": {"cross": lambda width, _: ScoreHead(width), "bi": lambda *_: CosineHead()},
    "pair_class": {"cross": ClassHead, "bi": PairHead},
    "text_class": {"cross": ClassHead, "bi": ClassHead},
    "tagging": {"cross": TagHead, "bi": TagHead},
}
"""Each takes the body's width and the number of classes."""
