"""Sending entries to MLflow from a thread of its own, so that MLflow never holds up the search."""

import os
import threading
from typing import TYPE_CHECKING

from taskpick.search.runs.folder import RunFolder
from taskpick.search.runs.study import sqlite_address
from taskpick.search.runs.summary import TrackingLink
from taskpick.search.tracking.addresses import configured_tracking_uri, is_server, without_secrets
from taskpick.search.tracking.entries import PARENT, Entry
from taskpick.spaces.spec.running import Tracking

if TYPE_CHECKING:
    from taskpick.search.tracking.writer import Writer

_RETRY_SECONDS = 5.0


class Mirror:
    """Entries wait here until MLflow takes them. What is never taken is sent by the next start."""

    def __init__(self, settings: Tracking, folder: RunFolder, run_key: str) -> None:
        self.uri = configured_tracking_uri(settings.uri) or sqlite_address(folder.mlflow_store)
        self._experiment = settings.experiment
        self.is_local = not is_server(self.uri)
        self._artifacts = folder.mlflow_artifacts if self.is_local else None
        self._run_key = run_key
        self._waiting: dict[str, Entry] = {}
        self._changed = threading.Condition()
        self._closed = False
        self._error: str | None = None
        self.link = TrackingLink(tracking_uri=without_secrets(self.uri))
        self._thread = threading.Thread(target=self._send_all, name="mlflow", daemon=True)
        # With MLflow's own settings, one call to a server that is down blocks for four minutes.
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "30")

    def publish(self, entry: Entry) -> None:
        """The parent's entry has to come first. A newer entry replaces one that still waits."""
        with self._changed:
            self._waiting[entry.key] = entry
            self._changed.notify_all()
        if self._thread.ident is None:
            self._thread.start()

    def flush(self, patience: float = 120.0) -> str | None:
        """Wait while MLflow keeps taking entries. Returns why it stopped, if any are left."""
        with self._changed:
            if self._error:
                self._error = None
                self._changed.notify_all()
            while self._waiting and not self._error:
                if not self._changed.wait(patience):
                    return "it did not answer"
            return self._error

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _send_all(self) -> None:
        writer = None
        while (entry := self._next_entry()) is not None:
            try:
                writer = writer or self._connect()
                writer.write(entry)
            except Exception as error:
                # A reply may have been lost, so what MLflow holds has to be read again.
                writer = None
                self._pause_after(error)
            else:
                self._sent(entry, writer)

    def _connect(self) -> "Writer":
        from taskpick.search.tracking.writer import Writer  # MLflow takes seconds to import.

        return Writer(self.uri, self._experiment, self._run_key, self._artifacts)

    def _next_entry(self) -> Entry | None:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closed)
            return None if self._closed else next(iter(self._waiting.values()))

    def _sent(self, entry: Entry, writer: "Writer") -> None:
        ids = {"run_id": writer.run_ids[PARENT], "experiment_id": writer.experiment_id}
        with self._changed:
            self.link = self.link.model_copy(update=ids)
            self._error = None
            if self._waiting[entry.key] is entry:
                del self._waiting[entry.key]
            self._changed.notify_all()

    def _pause_after(self, error: Exception) -> None:
        with self._changed:
            self._error = without_secrets(f"{type(error).__name__}: {error}")[:300]
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._closed or not self._error, _RETRY_SECONDS)
