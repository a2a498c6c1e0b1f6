"""Holds a run's folder, study and workers while `run` takes it through its steps."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from taskpick.search.console import say
from taskpick.search.execution.cluster import Cluster
from taskpick.search.execution.trials import KeptWeights, Trials
from taskpick.search.execution.workers import Workers
from taskpick.search.pipeline import preflight
from taskpick.search.pipeline.screening import screen
from taskpick.search.pipeline.settling import after_screen, store
from taskpick.search.planning.phases import Planner, long_stages
from taskpick.search.planning.state import Phase, RunClock
from taskpick.search.planning.vectors import VectorSearch, stored_subsets
from taskpick.search.report.leaderboard import Leaderboard, trial_progress
from taskpick.search.sampling.evidence import retired_sources
from taskpick.search.store.folder import RunFolder
from taskpick.search.store.setup import Setup
from taskpick.search.store.study import Provenance, Study, TrialRecord
from taskpick.search.store.summary import Details, FinishedRun, Summary
from taskpick.search.tracking import entries
from taskpick.search.tracking.mirror import Mirror
from taskpick.spaces.errors import InputError, RunError
from taskpick.spaces.examples import Examples
from taskpick.spaces.files import write_atomically
from taskpick.spaces.prepare import Prepared
from taskpick.spaces.recipe import Recipe
from taskpick.spaces.spec.model import Spec

_SERVER_SECONDS = 30.0
"""How long the answer may wait for an MLflow server. The same command sends the rest."""


@dataclass
class Driver:
    setup: Setup
    prepared: Prepared
    origin: FinishedRun | None
    """The run that `--from` names."""
    study: Study
    folder: RunFolder
    encoders: Mapping[str, Path]
    """Each checkpoint's folder on this machine."""
    cluster: Cluster
    workers: Workers
    started: float
    """The monotonic time at which this start of the run began."""
    _stack: ExitStack
    weights: KeptWeights = field(init=False)
    clock: RunClock = field(init=False)
    mirror: Mirror = field(init=False)
    _spent_before: float | None = None
    _patience: float | None = None
    """How many seconds `publish` waits for MLflow; `None` is for as long as it takes."""

    @property
    def spec(self) -> Spec:
        """The spec with only the sources that trials choose among."""
        return self.setup.searched

    def screen(self) -> None:
        """Cut a large shelf to the sources that the search will try."""
        if not self.setup.needs_screen:
            return
        records, seconds = self.study.records, None
        if self.setup.screening is None and all(each.is_quick for each in records):
            # Quick learners use no source, so a first score need not wait for the screen.
            self._store_setup()
            with self._shown(trials := self._trials()):
                trials.run(self.workers, only_quick=True)
            seconds = self.clock.left_for_trials
        found = screen(self.setup.spec, self.prepared, self.workers, seconds=seconds)
        self.setup, self.prepared = after_screen(
            self.setup, self.prepared, found, records, self.origin
        )

    def begin(self) -> None:
        """Store what the run rests on, show the plan, and offer MLflow what the study holds."""
        self._store_setup()
        spec, prepared, study, folder = self.spec, self.prepared, self.study, self.folder
        say(*preflight.describe_plan(spec, prepared, self.encoders, study.records))
        parent = entries.parent_entry(folder.root.name, time.time(), spec, prepared.data_sets)
        mirror = Mirror(spec.tracking, folder, study.notes["key"], parent)
        self.mirror = self._stack.enter_context(mirror)
        self._stack.enter_context(self._noting_failure())
        mirror.publish(entries.trial_entries(study.records, [*spec.sources]))

    def stored_result(self) -> FinishedRun | None:
        """Give the result of a run that has nothing left to do."""
        if self.study.notes.get("finished") != self._state():
            return None
        try:
            summary, details = Summary.load(self.folder), Details.load(self.folder)
        except InputError:
            say(
                "Warning  summary.json or details.json is missing or damaged, and is written again."
            )
            return None
        if set(summary.fingerprints) != set(self.prepared.data_sets):
            return None
        say("This run is finished. A larger budget extends it.")
        return FinishedRun(self.folder, self.spec, self.study.records, summary, details)

    def run_trials(self) -> None:
        trials, mirror = self._trials(), self.mirror
        if not trials.has_work():
            if self._spent_before:
                # An ending that is repeated gets the time that it had, and so ships the same.
                self.clock = replace(self.clock, started=time.monotonic())
            mirror.start()
            return

        def log_and_look_ahead(record: TrialRecord) -> None:
            mirror.publish(entries.trial_entries([record], [*self.spec.sources]))
            is_last = trials.expected(self.workers.slots) <= len(self.study.records)
            if record.status != "running" and is_last:
                self._import_ending()  # A core has fallen idle.

        with self._shown(trials):
            trials.listeners.append(log_and_look_ahead)
            # MLflow starts with the first trial, so that its imports do not delay that.
            trials.run(self.workers, mirror.start, only_quick=True)
            trials.planner = self._trials().planner  # It now knows which sources are harmful.
            trials.run(self.workers, mirror.start)

    def finish(self) -> FinishedRun:
        say("Choosing the ensemble, exporting it and scoring the test set")
        self._write_trials_table()
        self.clock.slots = self.workers.slots
        self.workers.warm_up()  # A trial that was stopped took its worker with it.
        finished = self._import_ending()(self)
        finished.summary.save(self.folder)
        self.study.note("finished", self._state())
        self.workers.close()
        self.cluster.close()
        if not (self.mirror.is_local or self.spec.tracking.upload_text):
            self._patience = _SERVER_SECONDS
        return finished

    def publish(self, run: FinishedRun) -> Summary:
        """Send MLflow what it lacks, and return the summary with its link to MLflow."""
        mirror, summary = self.mirror, run.summary
        model = run.folder.model if run.spec.tracking.upload_text or mirror.is_local else None
        mirror.publish(entries.finished_entries(mirror.parent, run, [*run.spec.sources], model))
        if problem := mirror.flush(self._patience):
            say(
                f"Warning  MLflow at {mirror.link.tracking_uri} lacks part of the run ({problem}). "
                "The same command fills it in."
            )
        if mirror.link.run_id and mirror.link != summary.mlflow:
            summary.mlflow = mirror.link
            summary.save(self.folder)
        return summary

    def _store_setup(self) -> None:
        """Store what the trials rest on, and set up the clock that they run by."""
        spec, prepared, study, folder = self.spec, self.prepared, self.study, self.folder
        store(self.setup, study, folder)
        if self.origin is not None:
            # The earlier run scored the same test rows, so its looks come before this run's.
            looks = study.notes.get("looks", [])
            inherited = self.origin.summary.test.looks - looks.count(None)
            study.note("looks", [None] * inherited + looks)
        self.weights = KeptWeights(folder, spec.ensemble, retired_sources(spec, study.records))
        if self._spent_before is None:
            self._spent_before = max((each.run_seconds for each in study.records), default=0)
        scored, sealed = prepared.search.scored, [prepared.test, *prepared.held_out.values()]
        self.clock = RunClock(
            self.started,
            spec.search.minutes,
            self._spent_before,
            test_load=_characters(*sealed) / _characters(scored),
            members=lambda: self.weights.members(study.records),
            rows=len(scored) + sum(map(len, sealed)),
            tagged_words=sum(scored.point_counts) if scored.form.by_word else 0,
        )

    def _trials(self) -> Trials:
        spec, records = self.spec, self.study.records
        retired = retired_sources(spec, records)
        member_from = len(records) if retired and not self.weights.members(records) else None
        first, data = self.setup.first, self.prepared.search
        store, test_load = self.folder.vectors, self.clock.test_load
        on_vectors = VectorSearch(spec, data, self.study, store, self.encoders, test_load)
        quick: list[Phase] = [on_vectors, partial(long_stages, data)]
        found = stored_subsets(self.study, spec)
        barred = [*retired, *found.harmful] if found else retired
        pooled = found.chosen if found else ()
        planner = Planner(spec, first, self._provenance, barred, member_from, quick, pooled)
        return Trials(planner, self.study, self.folder, self.clock, self.weights, data)

    @contextmanager
    def _shown(self, trials: Trials) -> Iterator[None]:
        """Show the trials' progress, and write their table however they end."""
        self.clock.slots = slots = self.workers.slots
        records, expected = self.study.records, lambda: trials.expected(self.workers.slots)
        with trial_progress(records, expected, slots, self.clock) as show:
            trials.listeners.append(show)
            try:
                yield
            finally:
                self._write_trials_table()

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        """Let the next start begin afresh if all trials failed. After a mere kill, they stand."""
        try:
            yield
        except RunError:
            if not self.study.has_results:
                self.study.note("gave_up", True)
            raise

    def _state(self) -> dict[str, Any]:
        """Say what would have to change, besides the sources, for a finished run to have work."""
        wanted = self.setup.spec.model_dump(
            mode="json",
            exclude_defaults=True,
            include={
                "search": True,
                "pins": True,
                "checkpoints": True,
                "ensemble": True,
                "target": {"slices", "threshold", "question"},
            },
            exclude={"search": {"stop_early"}},
        )
        held_out = {name: each.fingerprint for name, each in self.prepared.held_out.items()}
        return wanted | {"held_out": held_out, "trials": len(self.study.records)}

    def _provenance(self, recipe: Recipe) -> Provenance:
        return preflight.provenance(recipe, self.setup, self.prepared.search, self.encoders)

    def _import_ending(self) -> Callable[["Driver"], FinishedRun]:
        """Import it late, because torch and scikit-learn would hold up the first trial."""
        with self.mirror.importing:
            from taskpick.search.pipeline.ending import end_run

        return end_run

    def _write_trials_table(self) -> None:
        table = Leaderboard(self.study.records, self.spec).csv()
        write_atomically(self.folder.trials_table, table)


def _characters(*sets: Examples) -> int:
    return sum(len(text) for each in sets for row in each.texts for text in row)
