"""Makes the stored run of the current format: python tests/search/store/stored/make.py

Once a format is released its folder stays as it is, to show that later versions open it.
The data is synthetic and the encoder's weights are random.
"""

import contextlib
import csv
import json
import re
import shutil
import sqlite3
import tempfile
from pathlib import Path

import numpy as np
import yaml
from safetensors.numpy import save_file

from taskpick.spaces.demo.sample import write_sample

WIDTH, POSITIONS = 16, 64


def write_encoder(folder, text):
    """A one-layer BERT that knows the words of `text`. Needs no torch, and so no time."""
    words = sorted(set(re.findall(r"\w+|[^\w\s]", text.lower())))
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    random, weights = np.random.default_rng(0), {}
    for name, rows in {"word": len(vocabulary), "position": POSITIONS, "token_type": 2}.items():
        spread = 1.0 if name == "word" else 0.1
        weights[f"embeddings.{name}_embeddings.weight"] = random.normal(0, spread, (rows, WIDTH))
    layer = "encoder.layer.0"
    attention = [f"attention.self.{part}" for part in ("query", "key", "value")]
    for name in (*attention, "attention.output.dense", "intermediate.dense", "output.dense"):
        weights[f"{layer}.{name}.weight"] = random.normal(0, 0.02, (WIDTH, WIDTH))
        weights[f"{layer}.{name}.bias"] = np.zeros(WIDTH)
    for name in ("embeddings", f"{layer}.attention.output", f"{layer}.output"):
        weights[f"{name}.LayerNorm.weight"] = np.ones(WIDTH)
        weights[f"{name}.LayerNorm.bias"] = np.zeros(WIDTH)
    config = {
        "model_type": "bert",
        "vocab_size": len(vocabulary),
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "max_position_embeddings": POSITIONS,
    }
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "vocab.txt").write_text("\n".join(vocabulary) + "\n")
    tensors = {name: values.astype(np.float32) for name, values in weights.items()}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def write_search(folder, **sections):
    """Data, encoder and spec for a search whose trials take a fraction of a second."""
    write_sample(folder)
    write_encoder(folder / "encoder", (folder / "train.csv").read_text())
    spec = {
        "target": {"path": "train.csv", "test": {"path": "test.csv"}, "folds": 2},
        "sources": {
            "similar": {"path": "similar_orders.csv", "max_rows": 100},
            "parts": {"path": "order_parts.conll", "max_rows": 50},
        },
        "encoders": [{"name": "./encoder", "mode": "bi"}],
        "training": {"epochs": 1, "source_steps": 5},
        "search": {"trials": 6},
        "ensemble": {"keep": 2, "trials": 5},
    }
    spec |= sections
    spec["search"] = {"linear": False} | spec["search"]  # They would add to every count.
    (folder / "search.yaml").write_text(yaml.safe_dump(spec, sort_keys=False))
    return folder / "search.yaml"


def main():
    import taskpick.search

    work = Path(tempfile.gettempdir(), "taskpick-stored")
    work.mkdir()
    try:
        spec = write_search(work, resources={"parallel": 1}, search={"trials": 6, "linear": True})
        summary = taskpick.search.run(spec, work / "run")
        with contextlib.closing(sqlite3.connect(work / "run" / "study.db")) as study:
            study.execute("VACUUM")
        stored = Path(__file__).with_name(f"format-{summary['format']}")
        shutil.rmtree(stored, ignore_errors=True)
        # MLflow's store is in MLflow's format, and is filled in again from the study.
        left_out = shutil.ignore_patterns("mlflow*", "weights", "report.html", ".lock")
        shutil.copytree(work / "run", stored, ignore=left_out)
        with (work / "test.csv").open() as source, (stored / "first_rows.csv").open("w") as rows:
            csv.writer(rows, lineterminator="\n").writerows([*csv.reader(source)][:21])
    finally:
        shutil.rmtree(work)


if __name__ == "__main__":
    main()
