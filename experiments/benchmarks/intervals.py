"""Measures by simulation how often each metric's 95% interval holds the true score.

    python experiments/benchmarks/intervals.py [--samples 300]

The true score is that of 50,000 simulated rows, from which the small test sets are drawn.
"""

import argparse
from itertools import product

import numpy as np

from taskpick.spaces.examples import Examples, Predictions
from taskpick.spaces.kinds import KINDS, LabelType, MetricName
from taskpick.trainers.labels.table import METRICS
from taskpick.trainers.statistics.intervals import resampled_scores, score_labels
from taskpick.trainers.statistics.metrics import answers

POPULATION = 50_000


def population(label: LabelType, signal: float) -> tuple[Examples, Predictions]:
    """Simulate a model that sees the label `signal` noise deviations apart from its rival."""
    generator = np.random.default_rng(0)
    gold, noise = generator.normal(size=(2, POPULATION))
    texts = [("word",)] * POPULATION
    if label == "score":
        return Examples("text_score", texts, [*gold]), (signal * gold + noise).astype(np.float32)
    positive = gold > 0.5
    chance = 1 / (1 + np.exp(-signal * (positive - 0.5) - noise))
    probabilities = np.column_stack([1 - chance, chance]).astype(np.float32)
    if label == "class":
        names = ["yes" if each else "no" for each in positive]
        return Examples("text_class", texts, names, ("no", "yes")), probabilities
    tags = [("B-x",) if each else ("O",) for each in positive]
    return Examples("tagging", texts, tags, ("O", "B-x")), probabilities


def measure(metric: MetricName, label: LabelType, signal: float, rows: int, samples: int) -> str:
    examples, predictions = population(label, signal)
    said = answers(metric, examples, predictions)
    truth, held = METRICS[metric](examples.gold, said), []
    for drawn in np.random.default_rng(1).integers(POPULATION, size=(samples, rows)):
        gold, predicted = [examples.gold[i] for i in drawn], [said[i] for i in drawn]
        found = score_labels(metric, gold, predicted)
        if found.low is not None and found.high is not None:
            low, high = np.nanpercentile(resampled_scores(metric, gold, predicted), [2.5, 97.5])
            held.append((found.low <= truth <= found.high, low <= truth <= high))
    own, bootstrap = np.mean(held, axis=0)
    return f"{metric:<18}{rows:>5}{truth:>8.3f}{own:>10.0%}{bootstrap:>17.0%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=300)
    samples = parser.parse_args().samples
    print(f"{'metric':<18}{'rows':>5}{'truth':>8}{'interval':>10}{'bootstrap alone':>17}")
    labels = {metric: form.label for form in KINDS.values() for metric in form.metrics}
    for (metric, label), rows, signal in product(labels.items(), (24, 100), (1.5, 3.5)):
        print(measure(metric, label, signal, rows, samples), flush=True)


if __name__ == "__main__":
    main()
