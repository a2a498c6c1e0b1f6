"""The defaults that depend on the hardware or on one another."""

from taskpick.spaces.spec.encoders import Encoder
from taskpick.spaces.spec.model import Spec

DEFAULT_TRIALS = 24

_MINILM = Encoder(name="sentence-transformers/all-MiniLM-L6-v2", mode="bi")
# Three small encoders that were pretrained differently, which is what an ensemble gains from.
_CPU_ENCODERS = (
    _MINILM,
    Encoder(name="intfloat/e5-small-v2", mode="bi"),
    Encoder(name="cross-encoder/ms-marco-MiniLM-L6-v2", mode="cross"),
)
_GPU_ENCODERS = (
    _MINILM,
    Encoder(name="sentence-transformers/all-mpnet-base-v2", mode="bi"),
    Encoder(name="intfloat/e5-small-v2", mode="bi"),
    Encoder(name="cross-encoder/stsb-roberta-base", mode="cross"),
)


def with_default_budget(spec: Spec) -> Spec:
    if spec.search.trials is not None or spec.search.minutes is not None:
        return spec
    search = spec.search.model_copy(update={"trials": DEFAULT_TRIALS})
    return spec.model_copy(update={"search": search})


def default_encoders(*, gpu: bool) -> tuple[Encoder, ...]:
    return _GPU_ENCODERS if gpu else _CPU_ENCODERS
