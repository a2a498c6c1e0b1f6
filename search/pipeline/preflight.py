"""What is settled and shown before the first trial: encoders, defaults and warnings."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from taskpick.search.planning.planner import too_few_trials_warning
from taskpick.spaces.errors import InputError
from taskpick.spaces.prepare import Prepared
from taskpick.spaces.search_data import SearchData
from taskpick.spaces.spec.encoders import Encoder
from taskpick.spaces.spec.model import Spec
from taskpick.trainers.encoders.files import count_truncated, locate
from taskpick.trainers.features.groups import GROUPS
from taskpick.trainers.training.defaults import resolve_training


def check_ensemble(spec: Spec, data: SearchData) -> None:
    """Raise now, before any training, what would stop the ensemble stage afterwards."""
    for position, pin in enumerate(spec.ensemble.pins):
        if pin.features and data.train.form.shape != "pair":
            raise InputError(
                f"ensemble.pins.{position}.features: features compare two texts, and the target "
                f"is {data.train.kind}. Remove them."
            )
    for group in GROUPS.values():
        group.build(spec.ensemble, [])


def locate_encoders(spec: Spec) -> dict[str, Path]:
    """Each encoder's folder, downloaded if need be, or one error for all that are unusable."""
    folders, problems = {}, []
    for name in spec.encoder_names:
        try:
            folders[name] = locate(name)
        except InputError as error:
            problems.append(str(error))
    if problems:
        raise InputError("\n".join(problems))
    return folders


def describe_plan(spec: Spec, prepared: Prepared, folders: Mapping[str, Path]) -> Iterator[str]:
    data, search = prepared.search, spec.search
    scoring = (
        f"{len(data.validation):,} validation rows"
        if data.validation
        else f"{len(data.folds)} folds"
    )
    yield (
        f"Target   {data.train.kind}, {len(data.train):,} training rows, {data.metric} on "
        f"{scoring}; {len(prepared.test):,} test rows sealed"
    )
    sizes = ", ".join(f"{name} {len(examples):,}" for name, examples in data.sources.items())
    yield f"Sources  {sizes or 'none'}"
    for encoder in spec.encoders:
        yield f"Encoder  {_describe_encoder(spec, encoder, data, folders[encoder.name])}"
    budgets = {"trials": search.trials, "minutes": search.minutes, "pins": len(spec.pins) or None}
    budget = ", ".join(f"{size:g} {unit}" for unit, size in budgets.items() if size is not None)
    yield f"Search   {budget}; strategy {search.strategy}, seed {search.seed}"
    for warning in (*prepared.audit.warnings, too_few_trials_warning(spec)):
        if warning:
            yield f"Warning  {warning}"


def _describe_encoder(spec: Spec, encoder: Encoder, data: SearchData, folder: Path) -> str:
    training = resolve_training(spec.recipe(encoder, spec.sources), data, folder)
    shown = {"learning_rate", "epochs", "source_learning_rate", "source_steps", "source_epochs"}
    settings = ", ".join(
        f"{name} searched" if name in spec.ranges else f"{name} {value:g}"
        for name, value in training.model_dump(include=shown, exclude_none=True).items()
    )
    cut = count_truncated(folder, data.train, encoder.mode, training.max_length)
    truncation = f"; {cut:,} of the target's inputs are cut at {training.max_length} tokens"
    return f"{encoder.label}: {settings}{truncation if cut else ''}"
