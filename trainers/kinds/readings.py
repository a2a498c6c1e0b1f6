"""How an encoder reads each kind's texts in each mode. Apart from the heads, which need torch."""

from taskpick.spaces.examples import Kind
from taskpick.spaces.recipe import Mode
from taskpick.trainers.encoders.tokens import Reading

READINGS: dict[Kind, dict[Mode, Reading]] = {
    "similarity": {"cross": "together", "bi": "apart"},
    "pair_class": {"cross": "together", "bi": "apart"},
    "text_class": {"cross": "apart", "bi": "apart"},
    "tagging": {"cross": "words", "bi": "words"},
}
