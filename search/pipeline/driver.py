"""Holds a run's folder, study and cluster while `run` takes it through its steps."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from taskpick.search.console import say
from taskpick.search.execution.cluster import Cluster
from taskpick.search.execution.coordinator import Coordinator
from taskpick.search.execution.workers import Workers
from taskpick.search.pipeline import preflight
from taskpick.search.planning.budget import RunClock
from taskpick.search.report.leaderboard import leaderboard_csv
from taskpick.search.report.progress import trial_progress
from taskpick.search.store.folder import RunFolder
from taskpick.search.store.opening import claim, give_up_if_all_failed, register, stored_spec
from taskpick.search.store.study import Study, TrialRecord
from taskpick.search.store.summary import Summary
from taskpick.search.tracking.tracker import Tracker
from taskpick.spaces.errors import RunError
from taskpick.spaces.files import write_atomically
from taskpick.spaces.prepare import Prepared
from taskpick.spaces.spec.defaults import default_encoders
from taskpick.spaces.spec.model import Spec

if TYPE_CHECKING:
    from taskpick.search.pipeline.ending import Ending

_SERVER_SECONDS = 30.0
"""How long the answer may wait for an MLflow server. The same command sends the rest."""


@contextmanager
def open_run(
    spec: Spec, prepared: Prepared, out: Path, address: str | None, started: float
) -> Iterator["Driver"]:
    """Lock the folder, check that it holds this search or none, and show the plan."""
    folder = RunFolder(out)
    preflight.check_ensemble(spec, prepared.search)
    cluster = Cluster(address)
    with claim(folder, spec.tracking.storage) as study, closing(cluster):
        spec = _with_encoders(spec, folder, cluster)
        encoders = preflight.locate_encoders(spec)
        register(spec, prepared, study, folder)
        for line in preflight.describe_plan(spec, prepared, encoders):
            say(line)
        sealed = sum(map(len, (prepared.test, *prepared.held_out.values())))
        test_load = sealed * len(prepared.search.folds) / len(prepared.search.scored)
        clock = RunClock.resumed(started, study.records, spec.search.minutes, test_load)
        tracker = Tracker(spec, prepared, study, folder)
        with closing(tracker.mirror):
            try:
                yield Driver(spec, prepared, study, folder, clock, tracker, cluster, encoders)
            except BaseException as error:
                if tracker.mirror.is_started:
                    tracker.abandon("FAILED" if isinstance(error, Exception) else "KILLED")
                if isinstance(error, RunError):
                    give_up_if_all_failed(study)
                raise


def _with_encoders(spec: Spec, folder: RunFolder, cluster: Cluster) -> Spec:
    """Default encoders are chosen once, so that a run can go on with other hardware."""
    if spec.encoders:
        return spec
    if folder.spec.exists():
        return spec.model_copy(update={"encoders": stored_spec(folder).encoders})
    return spec.model_copy(
        update={"encoders": default_encoders(gpu=cluster.has_gpu(spec.resources))}
    )


@dataclass
class Driver:
    spec: Spec
    prepared: Prepared
    study: Study
    folder: RunFolder
    clock: RunClock
    tracker: Tracker
    cluster: Cluster
    encoders: Mapping[str, Path]
    """Each encoder's folder on this machine, by name."""
    _patience: float | None = None
    """How many seconds `publish` waits for MLflow; `None` is for as long as it takes."""

    def stored_summary(self) -> Summary | None:
        """Return the summary of a run that has nothing left to do."""
        if self.study.notes.get("finished") != self._state() or not self.folder.summary.exists():
            return None
        say("This run is finished. A larger budget extends it.")
        self.tracker.catch_up()
        return Summary.load(self.folder)

    def _state(self) -> dict[str, Any]:
        """What would have to change for a finished run to have more to do."""
        wanted = self.spec.model_dump(
            mode="json",
            exclude_defaults=True,
            include={"search": True, "pins": True, "ensemble": True, "target": {"slices"}},
        )
        held_out = {name: each.fingerprint for name, each in self.prepared.held_out.items()}
        return wanted | {"held_out": held_out, "trials": len(self.study.records)}

    def run_trials(self) -> None:
        cluster, encoders = self.cluster, self.encoders
        coordinator = Coordinator(self.spec, self.study, self.folder, self.clock)
        self.tracker.catch_up()
        if not coordinator.has_work():
            self.tracker.mirror.start()
            return
        workers = Workers(self.spec, cluster, encoders)
        # MLflow starts with the first trial, so that its imports do not delay that.
        mirror = self.tracker.mirror
        with trial_progress(
            self.study.records,
            lambda: coordinator.expected_trials(workers.slots),
            workers.slots,
            self.clock,
        ) as show:

            def use_idle_core(record: TrialRecord) -> None:
                none_to_come = coordinator.expected_trials(workers.slots) <= len(self.study.records)
                if record.status != "running" and none_to_come:
                    self._import_ending()

            coordinator.listeners += [show, self.tracker.trial, use_idle_core]
            try:
                workers.run_trials(coordinator, self.prepared.search, mirror.start)
            finally:
                workers.close()
                cluster.close()
                self._write_trials_table()

    def ending(self) -> "Ending":
        say("Choosing the ensemble, exporting it and scoring the test set")
        self._write_trials_table()
        link = self.tracker.mirror.link
        return self._import_ending()(
            self.spec, self.prepared, self.study, self.folder, self.clock, link
        )

    def record_finished(self, summary: Summary) -> None:
        summary.save(self.folder)
        self.study.note("finished", self._state())
        if not (self.tracker.mirror.is_local or self.spec.tracking.upload_text):
            self._patience = _SERVER_SECONDS

    def _import_ending(self) -> type["Ending"]:
        """Import it late, because torch and scikit-learn would hold up the first trial."""
        with self.tracker.mirror.importing:
            from taskpick.search.pipeline.ending import Ending

        return Ending

    def _write_trials_table(self) -> None:
        write_atomically(self.folder.trials_table, leaderboard_csv(self.study.records, self.spec))

    def publish(self, summary: Summary) -> Summary:
        """Send MLflow what it lacks, and return the summary with its link to MLflow."""
        mirror = self.tracker.mirror
        self.tracker.finish(summary)
        if problem := mirror.flush(self._patience):
            say(
                f"Warning  MLflow at {mirror.link.tracking_uri} lacks part of the run ({problem}). "
                "The same command fills it in."
            )
        if mirror.link.run_id and mirror.link != summary.mlflow:
            summary = summary.model_copy(update={"mlflow": mirror.link})
            summary.save(self.folder)
        return summary
