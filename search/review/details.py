"""`details.json`: what the report needs beyond the summary. It holds users' text."""

from typing import Literal, Self

from pydantic import BaseModel

from taskpick.search.runs.folder import RunFolder
from taskpick.spaces.errors import InputError
from taskpick.spaces.files import write_atomically
from taskpick.trainers.statistics.alignment import Alignment
from taskpick.trainers.statistics.analysis import Analysis
from taskpick.trainers.statistics.breakdown import Category


class Fit(BaseModel):
    """The shipped model's predictions against gold."""

    on: Literal["test", "validation"]
    points: list[tuple[float, float]]
    """Gold and predicted scores; none for the other kinds."""
    categories: dict[str, Category]


class Details(BaseModel):
    errors: Analysis
    """Of the shipped model's out-of-fold or validation predictions."""
    fit: Fit
    alignment: Alignment | None
    """Of the worst pair."""

    def without_text(self) -> Self:
        return self.model_copy(update={"errors": self.errors.without_text(), "alignment": None})

    def save(self, folder: RunFolder) -> None:
        write_atomically(folder.details, self.model_dump_json() + "\n")

    @classmethod
    def load(cls, folder: RunFolder) -> Self:
        if not folder.details.exists():
            raise InputError(
                f"{folder.details} is missing. To have it written again, delete "
                f"{folder.summary.name} and repeat the `taskpick run` command."
            )
        return cls.model_validate_json(folder.details.read_bytes())
