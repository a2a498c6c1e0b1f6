"""Defines what every section of the spec has in common."""

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    """Is frozen, and refuses unknown keys. Attribute docstrings become the JSON Schema's text."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False
    )
