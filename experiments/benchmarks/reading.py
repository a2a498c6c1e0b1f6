"""CPU time and peak memory of `taskpick check` on a large synthetic file of pairs.

python experiments/benchmarks/reading.py 400000 --as source
"""

import argparse
import csv
import json
import random
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

SMALL_ROWS = 2000
LEAKED_ROWS = 500


def write_pairs(path: Path, rows: range) -> None:
    """Pairs about as long as Quora's, a fifth of them with a comma that needs quotes."""
    chance = random.Random(0)
    words = ["".join(chance.choices("etaoinshrdlu", k=chance.randint(2, 7))) for _ in range(5000)]
    phrases = [" ".join(chance.choices(words, k=10)) for _ in range(9973)]
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["sentence1", "sentence2", "score"])
        writer.writerows(
            (
                f"{phrases[row % 9973]}{',' * (row % 5 == 0)} {row}?",
                f"{phrases[row * 7 % 9973]} {row}.",
                row % 21 / 4,
            )
            for row in rows
        )


def measure(rows: int, role: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_pairs(folder / "large.csv", range(rows))
        start = rows - LEAKED_ROWS
        write_pairs(folder / "small.csv", range(start, start + SMALL_ROWS))
        target, source = ("large", "small") if role == "target" else ("small", "large")
        spec = {"target": {"path": f"{target}.csv"}, "sources": {"s": {"path": f"{source}.csv"}}}
        (folder / "spec.yaml").write_text(json.dumps(spec))
        command = [Path(sys.executable).with_name("taskpick"), "check", "spec.yaml", "--json"]
        output = subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE).stdout
        file_bytes = (folder / "large.csv").stat().st_size
    audit, usage = json.loads(output), resource.getrusage(resource.RUSAGE_CHILDREN)
    return {
        "rows": (audit["target"] if role == "target" else audit["sources"]["s"])["rows"],
        "leaked": audit["sources"]["s"]["leaked"],
        "file_mb": round(file_bytes / 1e6),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1),
        # Linux counts in kibibytes and macOS in bytes.
        "peak_mb": round(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int)
    parser.add_argument("--as", dest="role", choices=["source", "target"], default="source")
    arguments = parser.parse_args()
    print(json.dumps(measure(arguments.rows, arguments.role)))
