"""Turns a recipe into a model."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from os import PathLike

    from taskpick.trainers.export.model import Model

__all__ = ["load_model"]


def load_model(folder: "str | PathLike[str]", device: str | None = None) -> "Model":
    """Load the shipped model of a run folder, or of its `model/` folder wherever that now lies.

    `device` is `cpu`, `cuda` or `cuda:N`. By default it is a GPU that works, or else the CPU.
    """
    from taskpick.trainers.export.model import Model  # Keeps importing this package light.

    return Model(folder, device)
