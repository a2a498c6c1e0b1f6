"""Says which MLflow address a run uses, and whether it is a server."""

import os
from urllib.parse import urlsplit


def configured_tracking_uri(from_spec: str | None) -> str | None:
    return from_spec or os.environ.get("MLFLOW_TRACKING_URI") or None


def is_server(tracking_uri: str) -> bool:
    """Whether artifacts would leave the run folder, as against a database that we open directly."""
    return urlsplit(tracking_uri).scheme.split("+")[0] not in ("sqlite", "postgresql", "mysql")
