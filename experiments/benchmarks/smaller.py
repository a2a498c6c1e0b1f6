"""What merging folds and distilling cost in test score, and gain in speed, for finished runs.

python experiments/benchmarks/smaller.py RUN [RUN ...]
"""

import argparse
import shutil
import tempfile
from pathlib import Path

from taskpick.search.console import quiet_libraries
from taskpick.search.followup.distilling import distill, measure
from taskpick.search.store.folder import RunFolder
from taskpick.spaces.prepare import prepare
from taskpick.spaces.spec.load import load_spec
from taskpick.trainers.export.model import Model
from taskpick.trainers.learners.member import load_member, merge_folds
from taskpick.trainers.statistics.metrics import score


def compare(run: RunFolder, scratch: Path) -> list[str]:
    test = prepare(load_spec(run.spec).model_copy(update={"sources": {}})).test
    teacher, merged = Model(run.model), scratch / "merged"
    shutil.copytree(run.model, merged, ignore=shutil.ignore_patterns("members"))
    for member in teacher.manifest.members:
        merge_folds(run.model / member.folder, merged / member.folder)
    best = load_member(merged / teacher.manifest.members[0].folder)
    alone = score(teacher.manifest.metric, test, best.predict(test.texts))
    distilled = distill(teacher, scratch / "student")
    ensemble = distilled["ensemble"]
    cells = [f"{ensemble.test:.3f} ({ensemble.transformers} transformers)"]
    for each in (measure(Model(merged), test), distilled["student"]):
        cells.append(f"{each.test:.3f} ({each.rows_per_second / ensemble.rows_per_second:.1f}x)")
    return [*cells, f"{alone:.3f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    quiet_libraries()
    runs = parser.parse_args().runs
    print("| Run | Ensemble | Folds merged | Distilled | Best trial, merged |\n" + "|---" * 5 + "|")
    for run in runs:
        with tempfile.TemporaryDirectory() as scratch:
            cells = compare(RunFolder(run.absolute()), Path(scratch))
        print(f"| {run} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
