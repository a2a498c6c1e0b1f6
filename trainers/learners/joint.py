"""Learns one linear model over n-grams, any number of frozen passes and further columns."""

import time
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.sparse import csr_matrix
from scipy.special import stdtrit

from taskpick.spaces.examples import Examples
from taskpick.spaces.feature_columns import COLUMN, codings, column_blocks
from taskpick.spaces.recipe import Recipe
from taskpick.spaces.search_data import SearchData
from taskpick.trainers.labels.label_type import Floats
from taskpick.trainers.labels.same_labels import pooled_sources
from taskpick.trainers.labels.table import label_type
from taskpick.trainers.learners.cost import FEWEST_ROWS, rows_within, seconds_for_a_fit
from taskpick.trainers.learners.interface import Contexts, Learner, MemberSettings
from taskpick.trainers.learners.linear import Linear
from taskpick.trainers.learners.linear_crf import fit_crf
from taskpick.trainers.learners.ngrams import count_terms, ngram_blocks, rarities
from taskpick.trainers.learners.record import NGRAMS, OF_COLUMN, PartEffect, TrialRecord
from taskpick.trainers.learners.terms import WEIGHTS, Arrays
from taskpick.trainers.statistics.intervals import Interval
from taskpick.trainers.statistics.metrics import Units
from taskpick.trainers.steps.loop import Log
from taskpick.trainers.vectors.frozen import height
from taskpick.trainers.vectors.passes import state_of
from taskpick.trainers.vectors.ridge import MANY_OUTPUTS, Block, Indices, Pooling, Ridge

_LIKENESSES = (0.5, 0.75, 0.9, 1.0)
_MOST_CHARACTERS, _MOST_WORDS = 8_000_000, 60_000
_MOST_ROWS_WITH_MANY_OUTPUTS = 5000
_MOST_WEIGHTS, _MOST_CRF_WEIGHTS = 10_000_000, 1_500_000
"""For each sort of n-gram. With the limits above, they keep a fit under 3 GB."""
_TIMED_ROWS = 200
_FITTING_TO_COUNTING = 12
"""All of a trial's fits take about this many times as long as counting its n-grams once."""


class JointLearner(Learner):
    def __init__(
        self, trial: TrialRecord, data: SearchData, context_of: Contexts, log: Log
    ) -> None:
        recipe, self._train, self._log = trial.recipe, data.train, log
        self.training, self._passes = context_of.frozen(recipe)
        self._names = [*recipe.encoder_names]
        self._columns = {f"{COLUMN}{n}": OF_COLUMN + name for n, name in enumerate(recipe.columns)}
        self._settings = MemberSettings.of(recipe, data, self.training)
        self._scored, self._seconds = data.scored.texts, seconds_for_a_fit(trial, data)
        self._sources = [*pooled_sources(data, recipe.sources).values()]
        self._usable = _sample(data.train, trial.time_allowed)
        if len(self._usable) < len(data.train):
            log.sampled_rows = len(self._usable)
        texts = [*data.train.take(self._usable).texts]
        texts += [row for source in self._sources for row in source.texts]
        self._text_starts = np.cumsum([0, *map(len, texts)])
        has_ngrams = recipe.ngrams or not self._passes
        self._counts = count_terms(data.train.form.shape, texts) if has_ngrams else {}

    def fit(self, rows: Sequence[int], name: str) -> Linear:
        train, examples, origins, blocks, known = self._features(rows)
        if train.form.by_word:
            weights, bias = fit_crf(blocks, train, self._seconds)
        else:
            ridge = self._ridge(blocks, train, examples)
            is_last = len(rows) == len(self._train)
            effects = self._effects(ridge) if is_last else {}
            ridge.keep_only(self._needed(ridge))
            count = len(self._sources)
            likeness = best_likeness(Pooling(ridge, origins), count) if count else []
            weights, bias = _calibrated(train, ridge, *ridge.fit(origins, likeness))
            if is_last:
                owners = {*map(self._owner, weights)}
                self.parts = {
                    owner: effect.model_copy(update={"is_kept": owner in owners})
                    for owner, effect in effects.items()
                }
        return self._predictor(weights, bias, known, is_last=len(rows) == len(self._train))

    def pooling(self) -> tuple[Pooling, Units]:
        """Give what judges subsets of the sources on the training rows, and those rows' units."""
        train, examples, origins, blocks, _ = self._features(range(len(self._train)))
        ridge = self._ridge(blocks, train, examples)
        return Pooling(ridge, origins), Units(ridge.units.tolist())

    def _features(
        self, rows: Sequence[int]
    ) -> tuple[Examples, Examples, Indices, dict[str, Block], Arrays]:
        """Describe the usable ones of these rows, and after them all the sources' rows."""
        places = np.flatnonzero(np.isin(self._usable, rows))
        train = self._train.take(self._usable[places])
        sets = [train, *self._sources]
        examples = Examples(
            train.kind,
            [row for each in sets for row in each.texts],
            [label for each in sets for label in each.gold],
            train.classes,
        )
        origins = np.repeat(np.arange(len(sets)), [*map(len, sets)])

        starts = self._text_starts
        places = np.concatenate([places, np.arange(len(self._usable), len(starts) - 1)])
        texts = np.concatenate([np.arange(starts[row], starts[row + 1]) for row in places])
        counts = {sort: matrix[texts] for sort, matrix in self._counts.items()}
        most_weights = _MOST_CRF_WEIGHTS if train.form.by_word else _MOST_WEIGHTS
        known = rarities(counts, most_weights // (len(train.classes) or 1))
        blocks = ngram_blocks(train.form.shape, counts, known)
        if self._columns:
            known = {**known, **codings(train.texts)}
            for name, block in column_blocks(train.texts, known).items():
                # Sources lack the columns. A sparse block's rare categories are not scaled up.
                usual = np.tile(block.mean(axis=0), (len(examples) - len(train), 1))
                blocks[name] = csr_matrix(np.vstack([block, usual]))
        for number, each in enumerate(self._passes):
            own = each.blocks(examples.texts, train.kind)
            for name, block in own.items():
                # Where every text is one passage, its peaks are its mean.
                if "peaks" not in name or not np.allclose(
                    block, own[name.replace("peaks", "mean")]
                ):
                    blocks[f"{name} {number}"] = block
        return train, examples, origins, blocks, known

    def _ridge(self, blocks: dict[str, Block], train: Examples, examples: Examples) -> Ridge:
        labels, owners = label_type(train.kind).gold_columns(examples), map(self._owner, blocks)
        return Ridge(blocks, labels, point_units(train), dict(zip(blocks, owners, strict=True)))

    def _owner(self, block: str) -> str:
        if " " in block:
            return self._names[int(block.split()[1])]
        return self._columns.get(block, NGRAMS)

    def _effects(self, ridge: Ridge) -> dict[str, PartEffect]:
        """Leave out each model and column in turn, and try it alone."""
        whole, units = ridge.left_out(ridge.shares)[0], Units(ridge.units.tolist())
        unexplained, effects = np.square(ridge.left_out(())[0]).sum(), {}
        passes = zip(self._names, self._passes, strict=True)
        seconds = {name: each.stored_seconds(self._scored) for name, each in passes}
        for owner in dict.fromkeys(map(self._owner, [*ridge.shares, *self._columns])):
            own = {name for name in ridge.shares if self._owner(name) == owner}
            gain = error_removed(ridge.left_out(ridge.shares.keys() - own)[0], whole, units)
            alone = 1 - np.square(ridge.left_out(own)[0]).sum() / max(unexplained, 1e-12)
            effects[owner] = PartEffect(**dict(gain), alone=alone, seconds=seconds.get(owner, 0))
        return effects

    def _needed(self, ridge: Ridge) -> Collection[str]:
        """Drop columns, models and upper layers while that adds no error. The dearest go first."""
        kept = set(ridge.shares)
        least = np.square(ridge.left_out(kept)[0]).sum()
        for column in self._columns:
            fewer = kept - {column}
            if fewer and (error := np.square(ridge.left_out(fewer)[0]).sum()) <= least:
                kept, least = fewer, error
        for number in reversed(range(len(self._passes))):
            own = [name for name in ridge.shares if name.endswith(f" {number}")]
            heights = {name: height(state_of(name.split()[0])) for name in own}
            for lowest in sorted(set(heights.values())):
                fewer = kept - {name for name in own if heights[name] >= lowest}
                if fewer and (error := np.square(ridge.left_out(fewer)[0]).sum()) <= least:
                    kept, least = fewer, error
                    break
        return kept

    def _predictor(
        self, weights: dict[str, Floats], bias: Floats, known: Arrays, *, is_last: bool
    ) -> Linear:
        """Make a predictor of the passes that have weights, numbered afresh."""
        used = sorted({int(name.split()[1]) for name in weights if " " in name})
        unused = self._columns.keys() - weights.keys()
        arrays = {name: each for name, each in known.items() if name not in unused}
        arrays["bias"] = bias.astype(np.float32)
        for name, each in weights.items():
            block, _, number = name.partition(" ")
            key = f"{block} {used.index(int(number))}" if number else block
            arrays[WEIGHTS + key] = each.astype(np.float32)
        passes = [self._passes[number] for number in used]
        if is_last:
            # The store made scoring quick, yet new rows will have to be read.
            self._log.scoring_seconds += sum(each.stored_seconds(self._scored) for each in passes)
        return Linear(replace(self._settings, encoders=len(passes)), passes, arrays)


def pooling_of(recipe: Recipe, data: SearchData, contexts: Contexts) -> tuple[Pooling, Units]:
    return JointLearner(TrialRecord(recipe=recipe), data, contexts, Log()).pooling()


def best_likeness(pooling: Pooling, count: int) -> list[float]:
    """Learn how alike each source is to the target, from the errors that it leaves alone."""

    def error(source: int, likeness: float) -> float:
        return float(np.square(pooling.left_out([*likeness * np.eye(count)[source]])).sum())

    return [min(_LIKENESSES, key=lambda each: error(source, each)) for source in range(count)]


def error_removed(before: Floats, after: Floats, units: Units) -> Interval:
    """Give the share by which the left-out squared error falls, with its paired 90% interval."""
    # Absolute errors would give more verdicts, but call a noisy source harmful where it helps.
    old, new = np.square(before).sum(axis=1), np.square(after).sum(axis=1)
    gains = (old - new) / max(old.mean(), 1e-12)
    margin = stdtrit(units.freedom, 0.95) * np.sqrt(units.mean_variance(gains))
    return Interval(mean=gains.mean(), low=gains.mean() - margin, high=gains.mean() + margin)


def point_units(examples: Examples) -> Indices:
    """Number each point by its row's unit. If all rows share one, each stands alone."""
    units = np.unique(examples.units or [""], return_inverse=True)[1]
    units = units if units.any() else np.arange(len(examples))
    return np.repeat(units, examples.point_counts)


def _sample(train: Examples, seconds: float | None) -> Indices:
    """Choose the rows to learn from: all, unless they would take too much memory or time."""
    order = rows_within(train, _MOST_CHARACTERS)
    count = len(order)
    if train.form.by_word:
        count = int((np.cumsum(np.array(train.point_counts)[order]) <= _MOST_WORDS).sum())
    elif len(train.classes) > MANY_OUTPUTS:
        count = min(count, _MOST_ROWS_WITH_MANY_OUTPUTS)
    if seconds is not None and count > 10 * _TIMED_ROWS:
        started = time.perf_counter()
        count_terms(train.form.shape, train.take(order[:_TIMED_ROWS]).texts)
        a_row = (time.perf_counter() - started) / _TIMED_ROWS
        # Every row is counted once more when it is scored.
        affordable = (seconds / a_row - len(train)) / _FITTING_TO_COUNTING
        count = min(count, max(int(affordable), 10 * _TIMED_ROWS))
    return np.sort(order[: max(count, FEWEST_ROWS)])


def _calibrated(
    train: Examples, ridge: Ridge, weights: dict[str, Floats], bias: Floats
) -> tuple[dict[str, Floats], Floats]:
    """Scale and shift a regression's outputs, so that they give honest probabilities."""
    if train.form.is_score:
        return weights, bias
    labels = label_type(train.kind)
    columns = labels.gold_columns(train)
    targets = torch.from_numpy(np.concatenate(labels.targets(train))[ridge.judged])
    left_out = ridge.labels[ridge.judged] - ridge.left_out(ridge.shares)[0]
    stretch = _stretch(left_out)
    outputs = torch.from_numpy(stretch * left_out)
    level = torch.from_numpy(labels.level(columns))
    start = torch.tensor([1.0, 1.0, 0.0], dtype=torch.float64)
    numbers = start.clone().requires_grad_()
    optimiser = torch.optim.LBFGS([numbers], max_iter=50, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimiser.zero_grad()
        logits = numbers[0].exp() * outputs + numbers[1] * level + numbers[2]
        # The pull keeps the scale finite where the outputs part the classes perfectly.
        total = labels.loss(logits, targets) + (numbers - start).square().sum()
        total.backward()
        return total

    optimiser.step(loss)
    log_scale, trust, offset = numbers.tolist()
    scale = np.exp(log_scale) * stretch
    shift = trust * level.numpy() + offset - scale * columns.mean(axis=0)
    return {name: scale * each for name, each in weights.items()}, scale * bias + shift


def _stretch(outputs: Floats) -> Floats:
    """Give a factor for each class, since a regression shrinks a rare one's outputs the most."""
    spreads = outputs.std(axis=0)
    # The floor keeps a class that has no rows from being stretched without end.
    factors = (spreads + 0.1 * spreads.mean() + 1e-9) ** -0.5
    return np.asarray(factors / factors.mean())
