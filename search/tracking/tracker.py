"""What a run tells MLflow, and when."""

import time
from dataclasses import replace

from taskpick.search.report.page import render_report
from taskpick.search.store.basis import data_sets
from taskpick.search.store.folder import RunFolder
from taskpick.search.store.study import Study, TrialRecord
from taskpick.search.store.summary import Details, FinishedRun, Summary
from taskpick.search.tracking import entries
from taskpick.search.tracking.mirror import Mirror
from taskpick.spaces.prepare import Prepared
from taskpick.spaces.spec.model import Spec


class Tracker:
    def __init__(self, spec: Spec, prepared: Prepared, study: Study, folder: RunFolder) -> None:
        self.mirror = Mirror(spec.tracking, folder, study.notes["key"])
        self._spec = spec
        self._study = study
        self._folder = folder
        self._parent = entries.parent_entry(
            folder.root.name, time.time(), spec, data_sets(prepared)
        )

    def catch_up(self) -> None:
        """Offer everything that the study holds. MLflow takes only what it lacks."""
        self.mirror.publish(self._parent)
        for record in self._study.records:
            self.trial(record)

    def trial(self, record: TrialRecord) -> None:
        self.mirror.publish(entries.trial_entry(record, self._spec))

    def finish(self, summary: Summary) -> None:
        folder = self._folder
        may_send_text = self._spec.tracking.upload_text or self.mirror.is_local
        finished = replace(
            self._parent,
            status="FINISHED",
            ended_at=summary.finished_at,
            tags={**self._parent.tags, **entries.summary_tags(summary)},
            metrics=entries.summary_metrics(summary),
            texts=self._artifacts(summary),
            model=folder.model if may_send_text else None,
        )
        for entry in (finished, *entries.ensemble_entries(summary)):
            self.mirror.publish(entry)

    def _artifacts(self, summary: Summary) -> dict[str, str]:
        """The report goes without users' text, wherever MLflow is."""
        folder = self._folder
        texts = {path.name: path.read_text("utf-8") for path in (folder.spec, folder.summary)}
        if folder.details.exists():
            run = FinishedRun(
                folder, self._spec, self._study.records, summary, Details.load(folder)
            )
            texts[folder.report.name] = render_report(run.without_text())
        return texts

    def abandon(self, status: entries.RunStatus) -> None:
        self.mirror.publish(replace(self._parent, status=status, ended_at=time.time()))
        self.mirror.flush(patience=1.0)
