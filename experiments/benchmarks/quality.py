"""taskpick's defaults beside what one would train by hand, on the same splits of four targets.

    python experiments/benchmarks/quality.py OUT

A whole pass takes hours. Each result is a file in OUT, and the same command goes on from there.
taskpick's stages are trained before its timed run, and stay in the stage cache.
Needs the `benchmark` extra.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

import taskpick.search
from taskpick.search.pipeline.shelf import screen_spec
from taskpick.spaces.examples import Examples
from taskpick.spaces.files import replacing, write_atomically
from taskpick.spaces.prepare import prepare
from taskpick.spaces.spec.load import load_spec
from taskpick.trainers.labels.table import METRICS

TARGET_ROWS = {"ehr_rel": 3630, "biosses": 100, "answers_students": 750, "question_question": 209}
TRAINING_ROWS = 200
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
GRIDS = {
    "bi-encoder": [(2e-5, 4), (2e-5, 8), (1e-4, 4), (1e-4, 8)],
    "cross-encoder": [(1e-4, 8)],
    "yang": [(2e-5, 4), (1e-4, 4)],
}
"""Learning rates and epochs. The bi-encoder is the one to beat, so it is tuned most."""
MARGIN = 0.04


@dataclass(frozen=True)
class Split:
    """One target and seed. Every method gets its rows from the same spec."""

    target: dict[str, Any]
    seed: int
    train: Examples
    test: Examples
    folder: Path
    quick: bool
    minutes: float


def make_split(name: str, seed: int, out: Path, quick: bool, minutes: float) -> Split:
    rows = min(TARGET_ROWS[name], 60) if quick else TARGET_ROWS[name]
    share = 1 - min(TRAINING_ROWS, rows // 2) / rows
    target = {"use": name, "test_share": share, **({"max_rows": rows} if quick else {})}
    prepared = prepare(load_spec({"target": target, "sources": {}, "search": {"seed": seed}}))
    train, folder = prepared.search.train, out / f"{name}-{seed}"
    return Split(target, seed, train, prepared.test, folder, quick, minutes)


def load_peer(encoder: str, mode: str, seed: int) -> Any:
    from sentence_transformers import CrossEncoder, SentenceTransformer
    from transformers import set_seed

    set_seed(seed)
    if mode == "bi":
        return SentenceTransformer(encoder, device="cpu")
    return CrossEncoder(encoder, num_labels=1, max_length=160, device="cpu")


def fit(encoder: str, mode: str, train: Examples, rate: float, epochs: int, seed: int) -> Any:
    """With sentence-transformers' own trainers, and the losses that its guides use for STS."""
    import sentence_transformers as st
    import torch
    from datasets import Dataset
    from sentence_transformers.cross_encoder.losses import BinaryCrossEntropyLoss
    from sentence_transformers.sentence_transformer.losses import CosineSimilarityLoss

    from taskpick.trainers.hardware.devices import half_precision

    trainer, settings, loss = {
        "bi": (
            st.SentenceTransformerTrainer,
            st.SentenceTransformerTrainingArguments,
            CosineSimilarityLoss,
        ),
        "cross": (st.CrossEncoderTrainer, st.CrossEncoderTrainingArguments, BinaryCrossEntropyLoss),
    }[mode]
    first, second = zip(*train.texts, strict=True)
    labels = (np.array(train.gold) - min(train.gold)) / np.ptp(train.gold)
    rows = Dataset.from_dict({"first": first, "second": second, "label": labels.tolist()})
    model = load_peer(encoder, mode, seed)
    with tempfile.TemporaryDirectory() as scratch:
        arguments = settings(
            scratch,
            learning_rate=rate,
            num_train_epochs=epochs,
            per_device_train_batch_size=16,
            warmup_steps=0.1,
            seed=seed,
            use_cpu=True,
            bf16=half_precision(torch.device("cpu")) is not None,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        trainer(model=model, args=arguments, train_dataset=rows, loss=loss(model)).train()
    return model


def pearson(model: Any, mode: str, examples: Examples) -> float:
    if mode == "cross":
        predicted = model.predict(list(examples.texts))
    else:
        sides = (model.encode(list(side)) for side in zip(*examples.texts, strict=True))
        predicted = model.similarity_pairwise(*sides).numpy()
    return METRICS["pearson"](examples.gold, predicted)


def tuned(split: Split, encoder: str, mode: str, method: str) -> float:
    """Settings are chosen on a quarter of the training rows, then the model is refitted on all."""
    rows = range(len(split.train))
    inner, held = split.train.take(i for i in rows if i % 4), split.train.take(rows[::4])

    def trial(settings: tuple[float, int]) -> float:
        return pearson(fit(encoder, mode, inner, *settings, split.seed), mode, held)

    grid = [(rate, 1 if split.quick else epochs) for rate, epochs in GRIDS[method]]
    best = max(grid, key=trial) if len(grid) > 1 else grid[0]
    return pearson(fit(encoder, mode, split.train, *best, split.seed), mode, split.test)


def untrained_cosine(split: Split) -> dict[str, float]:
    return {"pearson": pearson(load_peer(MINILM, "bi", split.seed), "bi", split.test)}


def yang(split: Split) -> dict[str, float]:
    """A cross-encoder trained on STS-B, then on the target. Splits share the first phase."""
    stsb = {"use": "stsb", "split": ["train", "dev"], **({"max_rows": 64} if split.quick else {})}
    spec = {"target": split.target, "sources": {"stsb": stsb}, "search": {"seed": split.seed}}
    source = prepare(load_spec(spec)).search.sources["stsb"]
    shared = split.folder.parent / f"stsb-{source.fingerprint}"
    if not shared.exists():
        started = time.perf_counter()
        with replacing(shared) as aside:
            fit(MINILM, "cross", source, 1e-4, 1 if split.quick else 3, seed=42).save(str(aside))
            (aside / "seconds").write_text(str(time.perf_counter() - started))
    started = time.perf_counter() - float((shared / "seconds").read_text())
    found = tuned(split, str(shared), "cross", "yang")
    return {"pearson": found, "seconds": time.perf_counter() - started}


def defaults(split: Split) -> dict[str, float]:
    """A search with `sources: auto`, after `taskpick screen` has put its stages on the shelf."""
    search = {"seed": split.seed, **({"probed": 1, "shortlist": 1} if split.quick else {})}
    spec = {"target": split.target, "sources": "auto", "search": search}
    write_atomically(path := split.folder / "spec.yaml", json.dumps(spec))
    screen_spec(path, (), None)
    budget = "search.trials=2" if split.quick else f"search.minutes={split.minutes}"
    summary = taskpick.search.run(path, split.folder / "run", overrides=[budget])
    if summary["test"]["n"] != len(split.test):
        raise RuntimeError(f"{split.folder.name}: taskpick and its peers had different test rows")
    return {"pearson": summary["test"]["score"], "seconds": summary["seconds"]}


METHODS: dict[str, Callable[[Split], dict[str, float]]] = {
    "cosine": untrained_cosine,
    "bi-encoder": lambda split: {"pearson": tuned(split, MINILM, "bi", "bi-encoder")},
    "cross-encoder": lambda split: {"pearson": tuned(split, MINILM, "cross", "cross-encoder")},
    "yang": yang,
    "taskpick": defaults,
}


def result(split: Split, method: str) -> dict[str, float]:
    path = split.folder / f"{method}.json"
    if not path.exists():
        started = time.perf_counter()
        found = METHODS[method](split)
        write_atomically(path, json.dumps({"seconds": time.perf_counter() - started, **found}))
    return json.loads(path.read_text())


def report(results: dict[str, dict[str, list[dict[str, float]]]], methods: Sequence[str]) -> None:
    """`results` holds a list over splits for each target and method."""
    print(f"| Target | {' | '.join(methods)} |\n|{'---|' * (len(methods) + 1)}")
    leads = []
    for target, by_method in results.items():
        scores, seconds = (
            {method: fmean(each[key] for each in by_method[method]) for method in methods}
            for key in ("pearson", "seconds")
        )
        cells = (f"{scores[method]:.3f} ({seconds[method]:.0f} s)" for method in methods)
        print(f"| {target} | {' | '.join(cells)} |")
        if "taskpick" in scores and len(scores) > 1:
            leads.append(scores.pop("taskpick") - max(scores.values()))
    if leads:
        print(
            f"\nLead over each target's best peer: mean {fmean(leads):+.3f} (goal {MARGIN:+.3f}), "
            f"least {min(leads):+.3f} (goal 0)."
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--targets", nargs="+", choices=TARGET_ROWS, default=list(TARGET_ROWS))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--minutes", type=float, default=10, help="taskpick's budget")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check the script")
    given = parser.parse_args()
    out = given.out.absolute() / "quick" if given.quick else given.out.absolute()
    results = {target: {method: [] for method in given.methods} for target in given.targets}
    for seed, target in product(range(given.splits), given.targets):
        split = make_split(target, seed, out, given.quick, given.minutes)
        for method in given.methods:
            results[target][method].append(result(split, method))
    report(results, given.methods)


if __name__ == "__main__":
    main()
