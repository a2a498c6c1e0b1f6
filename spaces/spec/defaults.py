"""The defaults that depend on the hardware, on the target or on one another."""

from itertools import chain

from taskpick.spaces.kinds import KINDS, Kind
from taskpick.spaces.spec.data import Source
from taskpick.spaces.spec.encoders import Encoder
from taskpick.spaces.spec.model import DEFAULT_SOURCES, Spec
from taskpick.spaces.spec.source_lists import own_sets

DEFAULT_TRIALS = 24

MINILM = Encoder(name="sentence-transformers/all-MiniLM-L6-v2", mode="bi")
MULTILINGUAL = Encoder(
    name="sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", mode="bi"
)
_E5 = Encoder(name="intfloat/e5-small-v2", mode="bi")
_MPNET = Encoder(name="sentence-transformers/all-mpnet-base-v2", mode="bi")
_ENTAILMENT = Encoder(name="cross-encoder/nli-MiniLM2-L6-H768", mode="cross")
_RERANKER = Encoder(name="cross-encoder/ms-marco-MiniLM-L6-v2", mode="cross")
_SCORER = Encoder(name="cross-encoder/stsb-roberta-base", mode="cross")


def with_default_budget(spec: Spec) -> Spec:
    search = spec.search
    if search.trials is not None or search.minutes is not None:
        return spec
    changes = {"trials": DEFAULT_TRIALS, "stop_early": search.stop_early is not False}
    return spec.model_copy(update={"search": search.model_copy(update=changes)})


def with_default_sources(spec: Spec, kind: Kind) -> Spec:
    """Give a spec that leaves `sources` out those for its target, and any that it refers to."""
    if "sources" in spec.model_fields_set:
        return spec
    if KINDS[kind].shape == "pair":
        return spec
    own = own_sets(spec.target)
    sources = {n: Source(use=n, optional=True) for n in default_sources(kind) if n not in own}
    named = chain(*spec.search.together, *(pin.sources for pin in spec.pins))
    sources |= {name: spec.sources[name] for name in named if name in spec.sources}
    return spec.model_copy(update={"sources": sources})


def default_sources(kind: Kind | None) -> tuple[str, ...]:
    """Name the default sources for a kind of target, or for any."""
    shapes = [KINDS[kind].shape] if kind else DEFAULT_SOURCES
    return tuple(dict.fromkeys(name for shape in shapes for name in DEFAULT_SOURCES[shape]))


def default_encoders(kind: Kind, *, gpu: bool) -> tuple[Encoder, ...]:
    """Give the encoders for an English target.

    They were pretrained differently, which is what an ensemble gains from. One that was trained to
    compare two texts is poor at reading one.
    """
    larger, form = (_MPNET,) if gpu else (), KINDS[kind]
    if form.shape != "pair":
        return (MINILM, *larger, _E5)
    if form.is_score:
        return (MINILM, *larger, _E5, _SCORER if gpu else _RERANKER)
    return (_ENTAILMENT, MINILM, *larger)


def for_kind(encoder: Encoder, kind: Kind) -> Encoder:
    """Fit an encoder that taskpick chose to the target.

    A head for classes or tags starts from nothing, so one model that has seen every row beats the
    mean of models that each lack a fold.
    """
    return encoder if KINDS[kind].is_score else encoder.model_copy(update={"refit": True})


def possible_encoders(kind: Kind | None, *, gpu: bool) -> tuple[Encoder, ...]:
    """Give every default that a target of this kind, or of any, could get in any language."""
    english = (
        each for one in ([kind] if kind else KINDS) for each in default_encoders(one, gpu=gpu)
    )
    return (*{each.name: each for each in english}.values(), MULTILINGUAL)
