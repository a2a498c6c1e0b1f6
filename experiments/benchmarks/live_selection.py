"""Does a real search find a source that must help, and pass over two that cannot?

    python experiments/benchmarks/live_selection.py [SEED ...]

The target is 300 pairs of EHR-RelB, with BERT-tiny. Beside the eight sources of ehr_rel.yaml stand
1,000 other pairs of EHR-RelB, STS-B with its labels shuffled, and SST-2.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from taskpick.search import run
from taskpick.spaces.reading.read import read_examples
from taskpick.spaces.spec.data import DataReference

BASE = Path(__file__).parents[1] / "ehr_rel.yaml"
ADDED = ("more_ehr_rel", "shuffled_stsb", "sst2")


def pairs(name: str, seed: int) -> pd.DataFrame:
    """A catalog set in random order, with each pair once."""
    examples = read_examples(DataReference(use=name)).examples
    frame = pd.DataFrame(examples.texts, columns=["sentence1", "sentence2"])
    frame["score"] = examples.gold
    repeated = pd.Series([frozenset(map(str.lower, pair)) for pair in examples.texts]).duplicated()
    return frame[~repeated].sample(frac=1, random_state=seed)


def spec_for(seed: int, folder: Path) -> dict:
    def saved(name: str, frame: pd.DataFrame) -> dict:
        frame.to_csv(folder / f"{name}.csv", index=False)
        return {"path": str(folder / f"{name}.csv"), "kind": "similarity"}

    base, ehr_rel, stsb = (
        yaml.safe_load(BASE.read_text()),
        pairs("ehr_rel", seed),
        pairs("stsb", seed),
    )
    shuffled = stsb.assign(score=np.random.default_rng(seed).permutation(stsb["score"]))
    added = [
        saved("more", ehr_rel[:1000]),
        saved("shuffled", shuffled[:500]),
        {"use": "sst2", "max_rows": 500},
    ]
    return {
        "target": saved("train", ehr_rel[1000:1300]) | {"test": saved("test", ehr_rel[1300:1600])},
        "sources": base["sources"] | dict(zip(ADDED, added, strict=True)),
        "encoders": ["google/bert_uncased_L-2_H-128_A-2"],
        "search": {"trials": 24, "seed": seed},
        "ensemble": {"trials": 0, "keep": 1},
        "resources": {"parallel": 1},
    }


def main(seeds: list[int]) -> None:
    print(f"| Seed | {' | '.join(ADDED)} | Recommended | Passes |\n{'|---' * 6}|")
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder:
            summary = run(spec_for(seed, Path(folder)), Path(folder) / "run")
        effects, chosen = [summary["effects"][name] for name in ADDED], summary["best"]["sources"]
        helps = [effect["verdict"] == "helps" for effect in effects]
        passes = helps == [True, False, False] and ADDED[0] in chosen
        cells = ["{mean:+.3f} ({low:+.3f} to {high:+.3f}), {verdict}".format(**e) for e in effects]
        row = [str(seed), *cells, ", ".join(chosen), "yes" if passes else "no"]
        print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main([int(seed) for seed in sys.argv[1:]] or [*range(5)])
