"""Learns by training an encoder on the recipe's sources, and then on the target."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from taskpick.spaces.recipe import Recipe
from taskpick.spaces.search_data import SearchData
from taskpick.spaces.seeds import derive_seed
from taskpick.trainers.encoders.vectors import token_seconds
from taskpick.trainers.learners.interface import MemberSettings, TooSlowError
from taskpick.trainers.learners.outcome import TrialRequest
from taskpick.trainers.learners.transformer import Transformer
from taskpick.trainers.stages.setup import Setup
from taskpick.trainers.stages.stage import Stage, run_stage, stage_tokens
from taskpick.trainers.steps.loop import Log, train
from taskpick.trainers.steps.schedule import target_schedule

_PASSES_IN_A_STEP = 3
"""Learning from a token takes about as long as reading it this many times."""
_LEAST_SHARE_OF_EPOCHS = 0.3


class FineTuning:
    def __init__(
        self, request: TrialRequest, data: SearchData, set_up: Callable[[Recipe], Setup], log: Log
    ) -> None:
        started, setup = time.perf_counter(), set_up(request.recipe)
        self.refits = request.recipe.refit
        if request.seconds is not None:
            setup = _within(setup, started + request.seconds, request.test_load)
        self._setup, self.training, self._seed, self._log = setup, setup.training, request.seed, log
        self._stage: Stage | None = None
        self._untuned: Transformer | None = None

    def fit(self, rows: Sequence[int], name: str) -> Transformer:
        setup = self._setup
        if setup.training.target_in_stage:
            return self._fine_tune(run_stage(setup, rows, self._seed, self._log), rows, name)
        self._stage = self._stage or run_stage(setup, (), self._seed, self._log)
        if setup.training.epochs:
            return self._fine_tune(self._stage, rows, name)
        # Only the labels' level and spread are taken, which no metric rewards: one model will do.
        everything = range(len(setup.data.train))
        self._untuned = self._untuned or self._fine_tune(self._stage, everything, "target")
        return self._untuned

    def _fine_tune(self, stage: Stage, rows: Sequence[int], name: str) -> Transformer:
        setup, training, resident = self._setup, self.training, self._setup.resident
        body = resident.start_from(stage.body)
        task = setup.target_task(body.eval(), rows)
        stage.start(task, body, setup.precision)
        train(
            body,
            {name: task},
            target_schedule(name, len(rows), training, self._seed),
            training,
            rate=training.learning_rate or 0,
            seed=derive_seed(self._seed, name),
            log=self._log,
            resident=resident,
        )
        settings = MemberSettings.of(setup.recipe, setup.data, training)
        return Transformer(settings, resident.body_with(resident.snapshot()), task.head, resident)


def _within(setup: Setup, deadline: float, test_load: float) -> Setup:
    """Take fewer epochs if the trial would not end by the deadline with all of them."""
    data, wanted = setup.data, setup.training.epochs or 0
    rows = setup.rows(data.train)
    speed = token_seconds(setup.pretrained, rows)
    fits = [fold.train_rows for fold in data.folds]
    fits += [tuple(range(len(rows)))] * (setup.recipe.refit and data.validation is None)
    epoch = _PASSES_IN_A_STEP * speed * sum(rows[i].tokens for fit in fits for i in fit)
    scored = sum(row.tokens for row in setup.rows(data.scored))
    rest = _PASSES_IN_A_STEP * stage_tokens(setup) + (1 + test_load) * scored
    left = deadline - time.perf_counter()
    epochs = min(wanted, int((left - speed * rest) // epoch))
    if epochs < _LEAST_SHARE_OF_EPOCHS * wanted:
        raise TooSlowError(speed * rest + wanted * epoch, left)
    return replace(setup, training=setup.training.model_copy(update={"epochs": epochs}))
