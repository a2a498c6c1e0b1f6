"""Times the screen on a large shelf. Run it on an idle machine.

    python experiments/benchmarks/shelf_scale.py OUT rank     # 100 cached MiniLM stages
    python experiments/benchmarks/shelf_scale.py OUT search   # a search over 300 sources

The sources are samples of the catalog's pair sets, each in a file of its own.
"""

import argparse
import csv
import itertools
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from taskpick.spaces.reading.read import read_examples
from taskpick.spaces.spec.data import Source

SETS = ("stsb", "sick", "snli", "rqe", "mqp", "qqp_sample")
ROWS = 2000


def write_spec(out: Path, sources: int, encoder: str, **sections: Any) -> Path:
    shelf = out / "shelf"
    shelf.mkdir(parents=True, exist_ok=True)
    sets = [read_examples(Source(use=name)).examples for name in SETS]
    for number, whole in zip(range(sources), itertools.cycle(sets)):
        part = whole.take(np.random.default_rng(number).permutation(len(whole))[:ROWS])
        rows = ([*texts, label] for texts, label in zip(part.texts, part.gold, strict=True))
        with (shelf / f"set{number:03}.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("sentence1", "sentence2", "label"), *rows])
    spec = {
        "target": {"use": "answers_students", "max_rows": 250},
        "sources": "shelf",
        "encoders": [{"name": encoder, "mode": "bi"}],
    }
    (out / "spec.yaml").write_text(yaml.safe_dump(spec | sections))
    return out / "spec.yaml"


def timed(*words: object) -> tuple[Any, float]:
    started = time.perf_counter()
    command = [Path(sys.executable).with_name("taskpick"), *map(str, words), "--json"]
    return json.loads(subprocess.check_output(command)), time.perf_counter() - started


def rank(out: Path) -> None:
    # Every matrix of a stage is stored, so two steps make one as slow to load as many would.
    spec = write_spec(
        out, 100, "sentence-transformers/all-MiniLM-L6-v2", training={"source_steps": 2}
    )
    timed("shelf", "build", spec)
    screening, seconds = timed("screen", spec)
    print(f"{len(screening['ranking'])} stages ranked in {seconds:.0f} s")


def search(out: Path) -> None:
    spec = write_spec(out, 300, "google/bert_uncased_L-2_H-128_A-2")
    summary, seconds = timed("run", spec, "--out", out / "run")
    funnel = ", ".join(f"{s['name']} {s['sources']}" for s in summary["screening"]["funnel"])
    print(f"{seconds:.0f} s; {funnel}; {len(summary['audit']['sources'])} sources held in memory")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("measure", choices=("rank", "search"))
    given = parser.parse_args()
    folder = given.out.absolute() / given.measure
    os.environ["TASKPICK_CACHE_DIR"] = str(folder / "cache")
    {"rank": rank, "search": search}[given.measure](folder)
