"""The training settings that a recipe leaves open. No torch, so the driver can import this."""

import math
from pathlib import Path
from typing import Any, NamedTuple

from taskpick.spaces.recipe import Mode, Recipe
from taskpick.spaces.search_data import SearchData
from taskpick.spaces.spec.training import Training
from taskpick.trainers.encoders.files import longest_input, read_config


class _Size(NamedTuple):
    widest: float
    rates: dict[Mode, float]
    least_target_steps: dict[Mode, int]
    least_source_steps: int


_SIZES = (
    _Size(256, {"cross": 3e-4, "bi": 3e-4}, {"cross": 60, "bi": 60}, 150),
    _Size(512, {"cross": 1e-4, "bi": 1e-4}, {"cross": 60, "bi": 24}, 32),
    _Size(768, {"cross": 3e-5, "bi": 3e-5}, {"cross": 100, "bi": 40}, 200),
    _Size(math.inf, {"cross": 1e-5, "bi": 1e-5}, {"cross": 150, "bi": 60}, 300),
)
_EPOCHS = (3, 10)
_TARGET_ROWS_PER_SOURCE_STEP = 10
_MOST_SOURCE_STEPS = 1000
_TEMPERATURE = 5.0


def resolve_training(recipe: Recipe, data: SearchData, folder: Path) -> Training:
    """The recipe's settings with the open ones filled in. None depends on the sources.

    `clip`, `dropout` and `micro_batch_size` may stay `None`, which for them is a choice, and so
    does one of `source_steps` and `source_epochs`.
    """
    given, config = recipe.training, read_config(folder)
    size = next(size for size in _SIZES if _width(config) <= size.widest)
    rows = max(len(fold.train_rows) for fold in data.folds)
    epochs = math.ceil(size.least_target_steps[recipe.mode] / math.ceil(rows / given.batch_size))
    source_steps = min(len(data.train) // _TARGET_ROWS_PER_SOURCE_STEP, _MOST_SOURCE_STEPS)
    defaults = {
        "learning_rate": size.rates[recipe.mode],
        "epochs": min(max(epochs, _EPOCHS[0]), _EPOCHS[1]),
        "source_learning_rate": size.rates[recipe.mode],
        "source_steps": max(source_steps, size.least_source_steps),
        "temperature": 1.0 if given.source_epochs else _TEMPERATURE,
    }
    update = {key: value for key, value in defaults.items() if getattr(given, key) is None}
    limit = {"max_length": min(given.max_length, longest_input(config) or given.max_length)}
    unused = {"source_steps": None} if given.source_epochs else {}
    return given.model_copy(update={**update, **limit, **unused})


def _width(config: dict[str, Any]) -> int:
    names = ("hidden_size", "dim", "d_model", "n_embd")
    return next((int(config[name]) for name in names if name in config), 768)
