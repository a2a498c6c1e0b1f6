"""Tracking addresses: which one a run uses, and how to show one safely."""

import os
import re
from urllib.parse import urlsplit

_PASSWORD = re.compile(r"(://[^/:\s]*):\S*@")
_SECRET_PARAMETER = re.compile(r"(?i)(password|passwd|pwd|token|secret)=[^&;\s]*")


def without_secrets(text: str) -> str:
    """`text` with the password of any address in it starred out."""
    return _SECRET_PARAMETER.sub(r"\1=***", _PASSWORD.sub(r"\1:***@", text))


def configured_tracking_uri(from_spec: str | None) -> str | None:
    return from_spec or os.environ.get("MLFLOW_TRACKING_URI") or None


def is_server(tracking_uri: str) -> bool:
    """Whether artifacts would leave the run folder, as against a database that we open directly."""
    return urlsplit(tracking_uri).scheme.split("+")[0] not in ("sqlite", "postgresql", "mysql")
