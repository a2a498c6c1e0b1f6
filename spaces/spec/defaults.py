"""The defaults that depend on the hardware or on one another."""

from taskpick.spaces.spec.model import Encoder, Spec

DEFAULT_TRIALS = 24

_CPU_ENCODERS = (Encoder(name="sentence-transformers/all-MiniLM-L6-v2", mode="bi"),)
_GPU_ENCODERS = (
    *_CPU_ENCODERS,
    Encoder(name="sentence-transformers/all-mpnet-base-v2", mode="bi"),
    Encoder(name="FacebookAI/roberta-large", mode="cross"),
    Encoder(name="emilyalsentzer/Bio_ClinicalBERT", mode="cross"),
)


def with_default_budget(spec: Spec) -> Spec:
    if spec.search.trials is not None or spec.search.minutes is not None:
        return spec
    search = spec.search.model_copy(update={"trials": DEFAULT_TRIALS})
    return spec.model_copy(update={"search": search})


def default_encoders(*, gpu: bool) -> tuple[Encoder, ...]:
    return _GPU_ENCODERS if gpu else _CPU_ENCODERS
