"""Sending entries to MLflow from a thread of its own, so that MLflow never holds up the search."""

import os
import threading
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import sqlalchemy

from taskpick.search.console import without_secrets
from taskpick.search.store.folder import RunFolder
from taskpick.search.store.storage import sqlite_address
from taskpick.search.store.summary import TrackingLink
from taskpick.search.tracking.addresses import configured_tracking_uri, is_server
from taskpick.search.tracking.entries import PARENT, Entry
from taskpick.search.tracking.local_store import prepare_store
from taskpick.spaces.spec.running import Tracking

if TYPE_CHECKING:
    from taskpick.search.tracking.writer import Writer

_RETRY_SECONDS = 5.0
# With MLflow's own settings, one call to a server that is down blocks for four minutes.
_IMPATIENT = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "MLFLOW_HTTP_REQUEST_TIMEOUT": "30"}


class Mirror:
    """Entries wait here until MLflow takes them. What is never taken is sent by the next start."""

    def __init__(self, settings: Tracking, folder: RunFolder, run_key: str) -> None:
        self.uri = configured_tracking_uri(settings.uri) or sqlite_address(folder.mlflow_store)
        self._settings = settings
        self._folder = folder
        self.is_local = not is_server(self.uri)
        self._run_key = run_key
        self._waiting: dict[str, Entry] = {}
        self._changed = threading.Condition()
        self._closed = False
        self._error: str | None = None
        self.link = TrackingLink(tracking_uri=without_secrets(self.uri))
        self._thread = threading.Thread(target=self._send_all, name="mlflow", daemon=True)
        self._environment: dict[str, str] = {}
        self.importing = threading.Lock()
        """Two threads that import the same large libraries at once can find them half loaded."""

    @property
    def is_started(self) -> bool:
        return self._thread.ident is not None

    def start(self) -> None:
        """Begin sending. Until then MLflow, which takes seconds to import, costs nothing."""
        if not self.is_started:
            self._environment = {k: v for k, v in _IMPATIENT.items() if k not in os.environ}
            os.environ.update(self._environment)
            self._thread.start()

    def publish(self, entry: Entry) -> None:
        """The parent's entry has to come first. A newer entry replaces one that still waits."""
        with self._changed:
            self._waiting[entry.key] = entry
            self._changed.notify_all()

    def flush(self, patience: float | None = None) -> str | None:
        """Wait for MLflow, at most that many seconds. Returns why entries are left, if any are."""
        self.start()
        with self._changed:
            if self._error:
                self._error = None
                self._changed.notify_all()
            if not self._changed.wait_for(lambda: self._error or not self._waiting, patience):
                return "it is slow to answer"
            return self._error

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for name in self._environment:
            os.environ.pop(name, None)

    def _send_all(self) -> None:
        writer = None
        while (entry := self._next_entry()) is not None:
            try:
                writer = writer or self._connect()
                may_send_text = self._settings.upload_text or writer.keeps_files_here
                writer.write(entry if may_send_text else replace(entry, model=None))
            except Exception as error:
                # A reply may have been lost, so what MLflow holds has to be read again.
                writer = None
                self._pause_after(error)
            else:
                self._sent(entry, writer)

    def _connect(self) -> "Writer":
        with self.importing:
            from taskpick.search.tracking.writer import Writer  # MLflow takes seconds to import.

        if self.uri == sqlite_address(self._folder.mlflow_store):
            prepare_store(self._folder)
        return Writer(self.uri, self._settings.experiment, self._run_key, self._artifacts())

    def _artifacts(self) -> Path | None:
        """Beside an SQLite database, which runs may share, so that none depends on another."""
        if not self.is_local:
            return None
        url = sqlalchemy.make_url(self.uri)
        if url.get_backend_name() != "sqlite":
            return self._folder.mlflow_artifacts
        return Path(url.database or "").absolute().with_name(self._folder.mlflow_artifacts.name)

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
