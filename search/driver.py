"""The driver: it holds the run folder, and takes a run through whichever steps are left."""

from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from taskpick.search import preflight
from taskpick.search.review.leaderboard import leaderboard_csv
from taskpick.search.review.progress import say, trial_progress
from taskpick.search.running.cluster import Cluster
from taskpick.search.running.coordinator import Coordinator
from taskpick.search.running.dispatch import Dispatcher
from taskpick.search.running.placement import has_gpu, place
from taskpick.search.running.shipping import Shipment
from taskpick.search.running.trainer import EncoderTrainer
from taskpick.search.runs.clock import RunClock
from taskpick.search.runs.folder import RunFolder
from taskpick.search.runs.opening import claim, give_up_if_all_failed, register, stored_spec
from taskpick.search.runs.records import TrialRecord
from taskpick.search.runs.study import Study
from taskpick.search.runs.summary import Summary
from taskpick.search.tracking.tracker import Tracker
from taskpick.spaces.errors import RunError
from taskpick.spaces.files import write_atomically
from taskpick.spaces.prepare import Prepared
from taskpick.spaces.spec.defaults import default_encoders
from taskpick.spaces.spec.model import Spec

_SERVER_SECONDS = 30.0
"""How long the answer may wait for an MLflow server. The same command sends the rest."""


def drive(
    spec: Spec, prepared: Prepared, out: Path, address: str | None, started: float
) -> Summary:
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
            return _Steps(spec, prepared, study, folder, clock, tracker).run(cluster, encoders)


def _with_encoders(spec: Spec, folder: RunFolder, cluster: Cluster) -> Spec:
    """Default encoders are chosen once, so that a run can go on with other hardware."""
    if spec.encoders:
        return spec
    if folder.spec.exists():
        return spec.model_copy(update={"encoders": stored_spec(folder).encoders})
    return spec.model_copy(update={"encoders": default_encoders(gpu=has_gpu(cluster.nodes()))})


@dataclass(frozen=True)
class _Steps:
    spec: Spec
    prepared: Prepared
    study: Study
    folder: RunFolder
    clock: RunClock
    tracker: Tracker

    def run(self, cluster: Cluster, encoders: Mapping[str, Path]) -> Summary:
        if self._is_finished():
            say("This run is finished. A larger budget extends it.")
            self.tracker.catch_up()
            return self._mirror(Summary.load(self.folder), patience=None)
        try:
            self._run_trials(cluster, encoders)
            summary = self._finish()
        except BaseException as error:
            if self.tracker.mirror.is_started:
                self.tracker.abandon("FAILED" if isinstance(error, Exception) else "KILLED")
            if isinstance(error, RunError):
                give_up_if_all_failed(self.study)
            raise
        waits = self.tracker.mirror.is_local or self.spec.tracking.upload_text
        return self._mirror(summary, None if waits else _SERVER_SECONDS)

    def _is_finished(self) -> bool:
        return self.study.notes.get("finished") == self._state() and self.folder.summary.exists()

    def _state(self) -> dict[str, Any]:
        """What would have to change for a finished run to have more to do."""
        wanted = self.spec.model_dump(
            mode="json",
            exclude_defaults=True,
            include={"search": True, "pins": True, "ensemble": True, "target": {"slices"}},
        )
        held_out = {name: each.fingerprint for name, each in self.prepared.held_out.items()}
        return wanted | {"held_out": held_out, "trials": len(self.study.records)}

    def _run_trials(self, cluster: Cluster, encoders: Mapping[str, Path]) -> None:
        coordinator = Coordinator(self.spec, self.study, self.folder, self.clock)
        self.tracker.catch_up()
        if not coordinator.has_work():
            self.tracker.mirror.start()
            return
        # Imported before Ray starts, or its first workers would be ended for standing idle.
        from taskpick.search.running.tuning import run_trials

        placement = place(self.spec, cluster.nodes())
        say(f"Workers  {placement}")
        travels = not cluster.is_private
        shipments = {name: Shipment.of(path, travels=travels) for name, path in encoders.items()}
        # MLflow starts with the first trial, so that its imports do not delay that.
        mirror = self.tracker.mirror
        dispatcher = Dispatcher(coordinator, placement, cluster.nodes, say, mirror.start)
        with trial_progress(
            self.study.records,
            lambda: coordinator.expected_trials(dispatcher.placement.slots),
            placement.slots,
            self.clock,
        ) as show:

            def use_idle_core(record: TrialRecord) -> None:
                none_to_come = coordinator.expected_trials(placement.slots) <= len(
                    self.study.records
                )
                if record.status != "running" and none_to_come:
                    self._import_finishing()

            coordinator.listeners += [show, self.tracker.trial, use_idle_core]
            try:
                run_trials(dispatcher, EncoderTrainer(self.prepared.search, shipments))
            finally:
                cluster.close()
                self._write_trials_table()

    def _finish(self) -> Summary:
        say("Choosing the ensemble, exporting it and scoring the test set")
        self._write_trials_table()
        finish, link = self._import_finishing(), self.tracker.mirror.link
        summary = finish(self.spec, self.prepared, self.study, self.folder, self.clock, link)
        summary.save(self.folder)
        self.study.note("finished", self._state())
        return summary

    def _import_finishing(self) -> Callable[..., Summary]:
        """Not at the start, because torch and scikit-learn would hold up the first trial."""
        with self.tracker.mirror.importing:
            from taskpick.search.finishing import finish

        return finish

    def _write_trials_table(self) -> None:
        write_atomically(self.folder.trials_table, leaderboard_csv(self.study.records, self.spec))

    def _mirror(self, summary: Summary, patience: float | None) -> Summary:
        mirror = self.tracker.mirror
        self.tracker.finish(summary)
        if problem := mirror.flush(patience):
            say(
                f"Warning  MLflow at {mirror.link.tracking_uri} lacks part of the run ({problem}). "
                "The same command fills it in."
            )
        if mirror.link.run_id and mirror.link != summary.mlflow:
            summary = summary.model_copy(update={"mlflow": mirror.link})
            summary.save(self.folder)
        return summary
