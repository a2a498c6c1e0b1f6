"""Chooses the ensemble to ship.

On a few hundred rows the top score is mostly luck, so a proposal must beat a default clearly.
"""

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np
import optuna

from taskpick.search.ensembling.pool import Design, Pool, pinned_design
from taskpick.search.store.findings import EnsembleResult, ScoredEnsemble
from taskpick.search.store.folder import RunFolder
from taskpick.search.store.study import TrialRecord
from taskpick.spaces.errors import RunError
from taskpick.spaces.recipe import Recipe
from taskpick.spaces.search_data import SearchData
from taskpick.spaces.seeds import derive_seed
from taskpick.spaces.spec.ensemble import AVERAGES, CombinerName, GroupName
from taskpick.spaces.spec.model import Spec
from taskpick.trainers.export.writing import count_transformers
from taskpick.trainers.labels.label_type import Floats
from taskpick.trainers.statistics.metrics import weighted_scores
from taskpick.trainers.statistics.units import Units

_MOST_LEADERS = 5
_ERRORS_TO_TRAIL = 2.0
"""A trial this many standard errors behind the best is no leader."""
_ERRORS_TO_LEAD = 1.0
"""A smaller lead over the plain mean is a tie."""
_ERRORS_TO_DRAG = 0.5
"""The best trial's score is the luckiest of many, so a mean may trail it by this much."""
_ERRORS_TO_WIN = 3.0
"""Stricter, because the winner is the luckiest of some sixty challengers."""
_RESAMPLES = 400


def search_ensemble(
    spec: Spec,
    data: SearchData,
    records: Sequence[TrialRecord],
    folder: RunFolder,
    *,
    learned: bool = True,
) -> EnsembleResult:
    """Choose what to ship. If nothing was `learned`, an ensemble would only be a larger guess."""
    settings = spec.ensemble
    current = [each for each in records if set(each.recipe.sources) <= set(spec.sources)]
    members = _ranked_members(current, folder)
    stored = {trial: folder.load_predictions(trial) for trial in members}
    sizes = {trial: count_transformers(folder.weights(trial)) for trial in members}
    pool = Pool(settings, data, stored, spec.search.seed)

    ranked = list(members)
    single = Design((ranked[0],))
    chosen, tried = single, [single]
    if settings.trials and learned:
        judge = Judge(pool)
        leaders = judge.leaders({trial: members[trial].recipe for trial in ranked})
        favourite = judge.favourite(leaders)
        proposed = propose_designs(pool, ranked, leaders.trials)
        tried = [*dict.fromkeys([favourite, leaders, single, *proposed])]
        chosen = judge.choose(favourite, tried)

    pinned = {pin.name: pinned_design(pin, list(members.values())) for pin in settings.pins}
    names = {design: name for name, design in pinned.items()}

    def entry(design: Design, name: str | None = None) -> ScoredEnsemble:
        size = sum(sizes[trial] for trial in design.trials)
        merged = settings.max_transformers is not None and size > settings.max_transformers
        encoders = sum(len(members[trial].recipe.encoder_names) for trial in design.trials)
        return ScoredEnsemble(
            name=name or names.get(design),
            members=[_member_name(members[trial]) for trial in design.trials],
            trials=list(design.trials),
            features=list(design.features),
            combiner=design.combiner,
            validation=pool.score(design),
            transformers=encoders if merged else size,
            merged=merged,
        )

    entries = [entry(design, name) for name, design in pinned.items() if design]
    entries += [entry(design) for design in tried if design not in names]
    return EnsembleResult(
        chosen=entry(chosen),
        best_single=entry(single),
        leaderboard=sorted(entries, key=lambda each: -each.validation),
    )


def _ranked_members(records: Sequence[TrialRecord], folder: RunFolder) -> Mapping[int, TrialRecord]:
    """Rank the complete trials that still have their weights, best first."""
    kept = set(folder.trials_with_weights())
    usable = [r for r in records if r.status == "complete" and r.number in kept]
    if not usable:
        raise RunError(
            f"no complete trial has weights in {folder.root}, so there is no model to ship. "
            f"{folder.trials_table.name} gives each trial's outcome."
        )
    return {r.number: r for r in sorted(usable, key=lambda r: (-(r.score or 0.0), r.number))}


def _member_name(record: TrialRecord) -> str:
    if record.stage == "pin" and record.name:
        return record.name
    return f"#{record.number} {record.recipe.label}"


class Judge:
    """Compares designs on the same resamples of the scored rows."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        seed = derive_seed(pool.seed, "ensemble resamples")
        units = Units.of(pool.data.scored)
        self._weights, self._stretch = units.resample(_RESAMPLES, seed), units.stretch
        self._resampled: dict[Design, Floats] = {}

    def leaders(self, recipes: Mapping[int, Recipe]) -> Design:
        """Take the plain mean of each encoder's best trials. `recipes` is by trial, best first.

        Encoders err in different ways, so a second one adds more than a second trial does.
        Likewise other sources add more than a repeat of the same ones.
        """
        encoders = {trial: recipe.encoder_label for trial, recipe in recipes.items()}
        first_of = {recipe.label: trial for trial, recipe in reversed([*recipes.items()])}
        first = Design((next(iter(encoders)),))

        def is_close(trial: int) -> bool:
            return self._lead(first, Design((trial,)), _ERRORS_TO_TRAIL) <= 0

        by_encoder: dict[str, list[int]] = {}
        for trial in sorted(recipes, key=lambda trial: first_of[recipes[trial].label] != trial):
            by_encoder.setdefault(encoders[trial], []).append(trial)
        bests: tuple[int, ...] = ()
        for best, *_ in by_encoder.values():
            # One that has learned next to nothing can raise a mean only by luck.
            has_learned = self._pool.score(Design((best,))) > self._pool.score(first) / 2
            if is_close(best) or (
                has_learned and self._is_ahead(Design((*bests, best)), Design(bests))
            ):
                bests += (best,)
        places = _MOST_LEADERS // len(bests)
        further = (t for best in bests for t in by_encoder[encoders[best]][1:places] if is_close(t))
        limit = self._pool.settings.max_transformers
        trials = (*bests, *sorted(further, key=[*encoders].index))[:_MOST_LEADERS][:limit]
        # Weaker members may pull a mean below its best one, which could have shipped alone.
        # Its repeats are not weaker, since only their seeds differ.
        repeats = tuple(trial for trial in trials if recipes[trial] == recipes[trials[0]])
        while self._lead(Design(repeats), Design(trials), _ERRORS_TO_DRAG) > 0:
            weakest = max({*trials} - {*repeats}, key=[*encoders].index)
            trials = tuple(trial for trial in trials if trial != weakest)
        return Design(trials)

    def favourite(self, leaders: Design) -> Design:
        """Put `leaders` under the anchored ridge with all features, unless it ties with their mean.

        It is named before any score is seen, so it need not clear the challengers' bar.
        """
        groups = self._pool.usable_groups
        anchored = Design(leaders.trials, groups, "anchored_ridge")
        allowed = anchored.combiner in self._pool.settings.combiners
        useful = allowed and len(leaders.trials) + len(groups) > 1
        leads = useful and self._lead(anchored, leaders, _ERRORS_TO_LEAD) > 0
        return anchored if leads else leaders

    def choose(self, default: Design, challengers: Sequence[Design]) -> Design:
        """Pick the challenger that is surest to beat `default`, or `default` if none is sure to."""
        ahead = [each for each in challengers if self._is_ahead(each, default)]
        return max([default, *ahead], key=lambda each: self._lead(each, default, _ERRORS_TO_WIN))

    def _is_ahead(self, design: Design, other: Design) -> bool:
        return self._pool.score(design) > self._pool.score(other)

    def _lead(self, design: Design, other: Design, errors: float) -> float:
        """Give the difference in score, less that many of its standard errors."""
        noise = self._stretch * float(np.std(self._scores(design) - self._scores(other)))
        return self._pool.score(design) - self._pool.score(other) - errors * noise

    def _scores(self, design: Design) -> Floats:
        if design not in self._resampled:
            data, predictions = self._pool.data, self._pool.cross_validate(design)
            scores = weighted_scores(data.metric, data.scored, predictions, self._weights)
            self._resampled[design] = np.nan_to_num(scores)
        return self._resampled[design]


def propose_designs(pool: Pool, ranked: Sequence[int], leaders: Sequence[int]) -> list[Design]:
    """Let an Optuna study propose distinct designs, with members from `ranked`, best first."""
    settings, groups = pool.settings, pool.usable_groups
    combiners: list[CombinerName] = [*dict.fromkeys(("mean", *settings.combiners))]
    study = _quiet_study(derive_seed(pool.seed, "ensemble"))
    for combiner in combiners[1:]:
        members = {f"trial {number}": number in leaders for number in ranked}
        study.enqueue_trial({"combiner": combiner, **members, **dict.fromkeys(groups, True)})

    tried = []
    for _ in range(settings.trials):
        trial = study.ask()
        design = _suggest(trial, ranked, groups, combiners, settings.max_transformers)
        study.tell(trial, pool.score(design))
        tried.append(design)
    return [*dict.fromkeys(tried)]


def _suggest(
    trial: optuna.Trial,
    ranked: Sequence[int],
    groups: Sequence[GroupName],
    combiners: Sequence[CombinerName],
    most_members: int | None,
) -> Design:
    def wanted(name: str) -> bool:
        return bool(trial.suggest_categorical(name, [False, True]))

    combiner = cast(CombinerName, trial.suggest_categorical("combiner", combiners))
    members = [number for number in ranked if wanted(f"trial {number}")][:most_members]
    features = [] if combiner in AVERAGES else [name for name in groups if wanted(name)]
    if len(members) <= 1 and not features:
        combiner = "mean"
    return Design(tuple(members or ranked[:1]), tuple(features), combiner)


def _quiet_study(seed: int) -> optuna.Study:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        sampler = optuna.samplers.TPESampler(seed=seed)
        return optuna.create_study(direction="maximize", sampler=sampler)
    finally:
        optuna.logging.set_verbosity(verbosity)
