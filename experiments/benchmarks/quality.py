"""taskpick's defaults beside what one would train by hand, on the same splits of every kind.

    python experiments/benchmarks/quality.py targets OUT
    python experiments/benchmarks/quality.py run OUT [--half report] [--contenders tfidf taskpick]
    python experiments/benchmarks/quality.py report OUT

A whole pass takes many hours. Each result is a line of OUT/results.jsonl, and the same command
goes on from there. Scores are Pearson, macro F1 or span F1. Needs the `benchmark` extra.
"""

import argparse
import json
import os
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from statistics import fmean
from typing import Any

from quality_support import linear
from quality_support.scoring import ENTAILMENT
from quality_support.targets import TARGETS, Split, Target, describe, load_split

Results = dict[tuple[str, str], dict[str, Any]]

MEAN_LEAD, LEAST_LEAD = 0.03, -0.01
_KINDS = list(dict.fromkeys(target.kind for target in TARGETS.values()))


def _later(module: str, name: str, *more: Any) -> Callable[[Split], float]:
    """The training libraries take a while to import, so they wait until they are needed."""
    return lambda split: getattr(import_module(f"quality_support.{module}"), name)(split, *more)


PEERS: dict[str, tuple[Callable[[Split], float], Sequence[str]]] = {
    "tfidf": (partial(linear.fitted, linear.ngrams), _KINDS),
    "frozen": (partial(linear.fitted, linear.vectors), _KINDS),
    "tfidf+frozen": (partial(linear.fitted, linear.both), _KINDS),
    "entailment": (partial(linear.fitted, linear.entailment), ["pair_class"]),
    "entailment-tuned": (_later("tuned", "trainer", ENTAILMENT), ["pair_class"]),
    "setfit": (_later("tuned", "setfit"), ["text_class", "multi_label"]),
    "trainer": (_later("tuned", "trainer"), [kind for kind in _KINDS if kind != "similarity"]),
    "cosine": (linear.cosine, ["similarity"]),
    "bi-encoder": (_later("similarity", "bi_encoder"), ["similarity"]),
    "cross-encoder": (_later("similarity", "cross_encoder"), ["similarity"]),
    "yang": (_later("similarity", "yang"), ["similarity"]),
}
"""Each peer, and the kinds that it is for."""
CONTENDERS = [*PEERS, "taskpick"]


def competes(contender: str, target: Target) -> bool:
    if contender.startswith("entailment") and target.language != "English":
        return False
    return contender == "taskpick" or target.kind in PEERS[contender][1]


def read_results(out: Path) -> Results:
    """Of several lines for one target and contender, the last counts."""
    path = out / "results.jsonl"
    lines = map(json.loads, path.read_text().splitlines() if path.exists() else ())
    return {(line["target"], line["contender"]): line for line in lines}


def run(split: Split, contender: str, overrides: list[str], again: bool) -> None:
    out, settings = split.folder.parent, overrides if contender == "taskpick" else []
    known = read_results(out).get((split.name, contender))
    if known and known["settings"] == settings and not again:
        return
    started, spent = time.perf_counter(), time.process_time()
    if contender == "taskpick":
        found = _later("searching", "search", overrides)(split)
    else:
        with warnings.catch_warnings():
            # A fold may lack a rare class.
            warnings.filterwarnings("ignore", "Label .* is present in all training examples")
            found = {"score": PEERS[contender][0](split)}
        found |= {"seconds": time.perf_counter() - started}
        found |= {"core_seconds": time.process_time() - spent}
    line = json.dumps({"target": split.name, "contender": contender, **found, "settings": settings})
    with (out / "results.jsonl").open("a") as file:
        file.write(line + "\n")
    print(line, flush=True)


def report(results: Results, names: Sequence[str]) -> None:
    for kind in dict.fromkeys(TARGETS[name].kind for name in names):
        of_kind = {name: TARGETS[name] for name in names if TARGETS[name].kind == kind}
        columns = [c for c in CONTENDERS if any(competes(c, each) for each in of_kind.values())]
        print(f"\n## {kind}\n\n| Target | Half | {' | '.join(columns)} | Lead |")
        print("|---" * (len(columns) + 3) + "|")
        leads = {}
        for name, target in of_kind.items():
            scores = {c: results[name, c]["score"] for c in columns if (name, c) in results}
            cells = {c: "not run" if competes(c, target) else "" for c in columns}
            cells |= {c: f"{score:.3f}" for c, score in scores.items()}
            if (own := scores.pop("taskpick", None)) is not None:
                cells["taskpick"] += f" ({results[name, 'taskpick']['seconds']:.0f} s)"
                if scores:
                    leads[name] = own - max(scores.values())
            lead = f"{leads[name]:+.3f}" if name in leads else ""
            print(f"| {name} | {target.half} | {' | '.join(cells.values())} | {lead} |")
        print()
        for half in ("choose", "report"):
            targets = [name for name, target in of_kind.items() if target.half == half]
            if found := [leads[name] for name in targets if name in leads]:
                print(
                    f"- Lead over the best peer that was run, on {len(found)} of {len(targets)} "
                    f"`{half}` targets: mean {fmean(found):+.3f} (goal {MEAN_LEAD:+.3f}), "
                    f"least {min(found):+.3f} (goal {LEAST_LEAD:+.3f})."
                )
        used = {
            " ".join(results[k]["settings"]) for n in of_kind if (k := (n, "taskpick")) in results
        }
        if used:
            print(f"- taskpick ran with: {'; '.join(sorted(used))}.")
        for contender in columns:
            due = [name for name, target in of_kind.items() if competes(contender, target)]
            if missing := [name for name in due if (name, contender) not in results]:
                where = "any target" if missing == due else ", ".join(missing)
                print(f"- {contender} has not been run on {where}.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("command", choices=["targets", "run", "report"])
    parser.add_argument("out", type=Path)
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=TARGETS, metavar="NAME")
    parser.add_argument("--kinds", nargs="+", choices=_KINDS, default=_KINDS)
    parser.add_argument("--half", choices=["choose", "report", "check"])
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--minutes", type=float, default=10, help="taskpick's budget")
    parser.add_argument("--set", nargs="+", default=[], help="overrides of taskpick's spec")
    parser.add_argument("--again", action="store_true", help="replace the results that exist")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check the script")
    given = parser.parse_args()
    os.environ["USE_HUB_KERNELS"] = "NO"  # Or the peers might download and run compiled code.
    out = given.out.absolute() / "quick" if given.quick else given.out.absolute()
    names = [
        name
        for name in given.targets
        if TARGETS[name].kind in given.kinds and given.half in (None, TARGETS[name].half)
    ]
    if given.command == "report":
        return report(read_results(out), names)
    splits = [load_split(name, out, given.quick) for name in names]
    if given.command == "targets":
        return print(describe(splits))
    overrides, failed = [f"search.minutes={given.minutes:g}", *given.set], []
    for split in splits:
        for contender in (each for each in given.contenders if competes(each, split.target)):
            try:
                run(split, contender, overrides, given.again)
            except Exception:  # One failure should not cost the rest of a long pass.
                traceback.print_exc()
                failed.append(f"{contender} on {split.name}")
    return sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
