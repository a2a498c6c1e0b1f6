"""Fine-tuned peers for similarity, with sentence-transformers' trainers and its losses for STS."""

import tempfile
from typing import Any

import numpy as np
import sentence_transformers as st
import torch
from datasets import Dataset
from sentence_transformers.cross_encoder.losses import BinaryCrossEntropyLoss
from sentence_transformers.sentence_transformer.losses import CosineSimilarityLoss
from transformers import set_seed

from quality_support.readers import Row
from quality_support.scoring import encoder_for, score
from quality_support.targets import Split, pair_rows, texts_of
from taskpick.spaces.files import replacing
from taskpick.spaces.prepare import prepare
from taskpick.spaces.spec.load import load_spec
from taskpick.trainers.hardware.devices import half_precision

Grid = list[tuple[float, int]]
"""Learning rates and epochs."""

_PARTS = {
    "bi": (
        st.SentenceTransformerTrainer,
        st.SentenceTransformerTrainingArguments,
        CosineSimilarityLoss,
    ),
    "cross": (st.CrossEncoderTrainer, st.CrossEncoderTrainingArguments, BinaryCrossEntropyLoss),
}


def bi_encoder(split: Split) -> float:
    """It is the one to beat, so it is tuned most."""
    return _tuned(split, encoder_for(split), "bi", [(2e-5, 4), (2e-5, 8), (1e-4, 4), (1e-4, 8)])


def cross_encoder(split: Split) -> float:
    return _tuned(split, encoder_for(split), "cross", [(1e-4, 8)])


def yang(split: Split) -> float:
    """A cross-encoder trained on STS-B, then on the target. Targets share the first phase."""
    stsb = {"use": "stsb", "split": ["train", "dev"], **({"max_rows": 64} if split.quick else {})}
    spec = {"target": split.reference, "sources": {"stsb": stsb}}
    source = prepare(load_spec(spec | {"search": {"seed": 0}})).search.sources["stsb"]
    shared = split.folder.parent / f"stsb-{source.fingerprint}"
    if not shared.exists():
        epochs = 1 if split.quick else 3
        with replacing(shared) as aside:
            _fit(encoder_for(split), "cross", pair_rows(source), 1e-4, epochs, 42).save(str(aside))
    return _tuned(split, str(shared), "cross", [(2e-5, 4), (1e-4, 4)])


def _tuned(split: Split, encoder: str, mode: str, grid: Grid) -> float:
    """Settings are chosen on a quarter of the training rows, then the model is refitted on all."""

    def trial(train: list[Row], held: list[Row], rate: float, epochs: int) -> float:
        model = _fit(encoder, mode, train, rate, 1 if split.quick else epochs)
        pairs = [texts_of(row) for row in held]
        if mode == "cross":
            return score(split, model.predict(pairs), held)
        sides = (model.encode(list(side)) for side in zip(*pairs, strict=True))
        return score(split, model.similarity_pairwise(*sides).numpy(), held)

    inner, held = [row for i, row in enumerate(split.train) if i % 4], split.train[::4]
    best = max(grid, key=lambda each: trial(inner, held, *each)) if len(grid) > 1 else grid[0]
    return trial(split.train, split.test, *best)


def _fit(encoder: str, mode: str, rows: list[Row], rate: float, epochs: int, seed: int = 0) -> Any:
    set_seed(seed)
    if mode == "bi":
        model = st.SentenceTransformer(encoder, device="cpu")
    else:
        model = st.CrossEncoder(encoder, num_labels=1, max_length=160, device="cpu")
    gold = [row["label"] for row in rows]
    low, width = min(gold), float(np.ptp(gold))
    scaled = Dataset.from_list([row | {"label": (row["label"] - low) / width} for row in rows])
    trainer, settings, loss = _PARTS[mode]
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
        trainer(model=model, args=arguments, train_dataset=scaled, loss=loss(model)).train()
    return model
