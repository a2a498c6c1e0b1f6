"""Defines the spec's `target.threshold`."""

from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from taskpick.spaces.errors import InputError, suggest_name
from taskpick.spaces.examples import Examples
from taskpick.spaces.kinds import names_in
from taskpick.spaces.spec.section import Section

Measure = Literal["recall", "precision"]
_Share = Annotated[float, Field(gt=0, lt=1)]
_SWITCHES = {True: ("true", "yes", "on"), False: ("false", "no", "off")}


class Threshold(Section):
    """An operating point for one class, which is chosen on the validation predictions."""

    model_config = ConfigDict(serialize_by_alias=True)

    class_name: str | bool = Field(alias="class")
    """The class to find."""
    recall: _Share | None = None
    """Find at least this share of the class's rows."""
    precision: _Share | None = None
    """Be right in at least this share of the rows that are given the class."""

    @field_validator("class_name", mode="before")
    @classmethod
    def _numbers_are_names(cls, value: Any) -> Any:
        return str(value) if type(value) is int else value

    @model_validator(mode="after")
    def _one_goal(self) -> Self:
        if (self.recall is None) == (self.precision is None):
            raise ValueError("give exactly one of recall and precision")
        return self

    @property
    def goal(self) -> tuple[Measure, float]:
        return ("recall", self.recall) if self.recall else ("precision", self.precision or 0)

    def class_in(self, scored: Examples) -> str:
        """Spell the class as the validation rows do, or refuse rows that cannot set a threshold."""
        if scored.form.is_score or scored.form.shape == "words":
            raise InputError(
                f"target.threshold: a {scored.kind} target has no class for each row. Remove it."
            )
        # YAML reads a bare yes or true as a switch, and its spelling is lost.
        given = self.class_name
        keys = _SWITCHES[given] if isinstance(given, bool) else (given.casefold(),)
        present = sorted({name for label in scored.gold for name in names_in(label)})
        for name in present:
            if name.casefold() in keys:
                return name
        raise InputError(
            f"target.threshold.class: no validation row has the class {given!r}. "
            f"{suggest_name(str(given), present)}"
        )
