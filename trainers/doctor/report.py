"""Defines the doctor's report, which holds none of a user's data."""

from typing import Literal

from pydantic import BaseModel, computed_field

Status = Literal["passed", "failed", "skipped"]


class Card(BaseModel):
    name: str
    bytes: int


class Check(BaseModel):
    name: str
    status: Status
    detail: str
    seconds: float = 0.0


class Report(BaseModel):
    device: str
    versions: dict[str, str]
    cards: list[Card]
    """Those that torch can use."""
    checks: list[Check]
    pairs_per_second: dict[str, float] = {}
    """Of `taskpick` and of `Trainer`, on the same encoder and pairs."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return all(check.status != "failed" for check in self.checks)
