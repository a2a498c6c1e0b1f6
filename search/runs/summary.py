"""`summary.json`: a finished run's answer. It holds none of the user's text."""

import json

from pydantic import BaseModel

from taskpick.search.ensembling.result import EnsembleResult
from taskpick.search.findings.results import Effect, Findings
from taskpick.search.runs.folder import RunFolder
from taskpick.search.runs.study import FORMAT, refuse_newer_format
from taskpick.spaces.audit.report import Audit
from taskpick.spaces.errors import InputError
from taskpick.spaces.files import write_atomically
from taskpick.spaces.kinds import MetricName
from taskpick.spaces.recipe import Mode
from taskpick.trainers.statistics.analysis import Analysis
from taskpick.trainers.statistics.comparisons import Lead
from taskpick.trainers.statistics.intervals import Score


class Best(BaseModel):
    """The recommended recipe, and the score to expect from it with a new seed."""

    encoder: str
    mode: Mode
    sources: list[str]
    validation: float


class SealedScore(Score):
    """The shipped model's score on the test set."""

    looks: int
    """How often this run has scored the test set."""


class Baseline(BaseModel):
    name: str
    recipe: str | None = None
    """Its label; `None` for a baseline that needs no encoder."""
    validation: float | None = None
    trial: int | None = None
    """The trial whose weights were scored on the test set."""
    test: Score | None = None
    """`None` where the weights were not kept, or the test set has no labels."""
    lead: Lead | None = None
    """Of the shipped model over this one, on the test set."""


class PinScore(BaseModel):
    name: str
    published: dict[str, float]
    """By set. Figures from elsewhere, which this run did not measure."""
    obtained: dict[str, Score]
    """By set: `validation`, `test` and the held-out names. Empty if a member failed, and
    `validation` alone if its weights were not kept."""


class TrackingLink(BaseModel):
    tracking_uri: str
    run_id: str | None = None
    """`None` until MLflow has been reached."""
    experiment_id: str | None = None


class Summary(BaseModel):
    format: int = FORMAT
    metric: MetricName
    trials: dict[str, int]
    best: Best
    effects: dict[str, Effect]
    test: SealedScore
    mlflow: TrackingLink
    held_out: dict[str, Score]
    baselines: list[Baseline] = []
    pins: list[PinScore] = []
    findings: Findings
    ensemble: EnsembleResult
    errors: Analysis | None = None
    """Of the shipped model's validation predictions, with users' text left out."""
    audit: Audit
    fingerprints: dict[str, str] = {}
    """Of each data set's rows, by its key in the spec."""
    versions: dict[str, str]
    seconds: float
    finished_at: float
    """Unix time."""

    def save(self, folder: RunFolder) -> None:
        write_atomically(folder.summary, self.model_dump_json(indent=2) + "\n")

    @classmethod
    def load(cls, folder: RunFolder) -> "Summary":
        if not folder.summary.exists():
            raise InputError(
                f"{folder.root} has no {folder.summary.name}, so it is not a finished run. "
                "`taskpick leaderboard` shows one that is under way."
            )
        content = json.loads(folder.summary.read_bytes())
        refuse_newer_format(content["format"], folder.summary)
        return cls.model_validate(content)
