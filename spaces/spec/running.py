"""Defines the `resources` and `tracking` sections: where trials run and where they are logged."""

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from taskpick.spaces.spec.section import Section


class Resources(Section):
    """What each trial gets. Left out, it is chosen from what the cluster has."""

    cpus: PositiveFloat | None = None
    """CPUs for each trial."""
    gpus: NonNegativeFloat | None = None
    """GPUs for each trial: a fraction shares a card, and 0 uses none. By default, as many trials
    share a card as its memory and its node's cores allow."""
    parallel: PositiveInt | None = None
    """The most trials at once. With 1, a search repeats exactly."""
    trial_minutes: PositiveFloat | None = None
    """A trial that runs longer is stopped and recorded as failed."""
    autoscale: bool = False
    """Nodes come on demand, so ask for trials that do not fit yet, up to `parallel` at once.
    With `gpus` above 0, that includes a first GPU node."""


class Tracking(Section):
    """Where MLflow runs and the study go."""

    uri: str | None = None
    """By default `MLFLOW_TRACKING_URI`, or else `mlflow.db` in the run folder."""
    experiment: str = "taskpick"
    """The MLflow experiment's name."""
    upload_text: bool = False
    """Allow the model, whose vocabulary is text, to be sent to a remote server."""
    storage: str | None = None
    """A `postgresql://` address for the Optuna study, in place of `study.db` in the run folder."""
