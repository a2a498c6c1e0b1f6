"""Measure the near copies that the audit finds, the other rows that it removes, and its speed.

python experiments/benchmarks/near_copies.py report    # or `tune`, the sets that chose the rules
python experiments/benchmarks/near_copies.py speed --rows 400000
"""

import argparse
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from taskpick.spaces.audit.leaks import find_copies
from taskpick.spaces.examples import Examples, Texts
from taskpick.spaces.sources import SourceHandle
from taskpick.spaces.spec.data import Source

PLANTED = 300

# A set with its target's split and its source's. Without splits, it is cut into random halves.
CASES: dict[str, list[tuple[str, str | None, str | None]]] = {
    "tune": [
        ("stsb", "dev", "train"),
        ("sick", None, None),
        ("mrpc", "test", "train"),
        ("qqp_sample", "dev", "test"),
        ("biowic", None, None),
        ("umnsrs_relatedness", None, None),
        ("trec", None, None),
        ("sst2", "dev", "train"),
        ("ncbi_disease", "dev", "train"),
    ],
    "report": [
        ("stsb", "test", "train"),
        ("sick", "test", "train"),
        ("ehr_rel", None, None),
        ("mqp", None, None),
        ("nicta_piboso", "test", "train"),
        ("phee", "test", "train"),
    ],
}

Edit = Callable[[list[str], random.Random, Sequence[str]], list[str]]


def change_word(words: list[str], chance: random.Random, vocabulary: Sequence[str]) -> list[str]:
    """Put in one word's place another from the same data, drawn by its frequency."""
    at = chance.choice([i for i, word in enumerate(words) if any(map(str.isalnum, word))] or [0])
    new = next(w for w in iter(lambda: chance.choice(vocabulary), "") if w != words[at].lower())
    return [*words[:at], new, *words[at + 1 :]]


def mistype(words: list[str], chance: random.Random, vocabulary: Sequence[str]) -> list[str]:
    """Swap two neighbouring letters, or drop or double one."""
    at = chance.choices(range(len(words)), [len(word) for word in words])[0]
    word = words[at]
    i = chance.randrange(max(1, len(word) - 1))
    start, a, b, end = word[:i], word[i : i + 1], word[i + 1 : i + 2], word[i + 2 :]
    return [*words[:at], start + chance.choice([b + a, b, a + a + b]) + end, *words[at + 1 :]]


def accent(words: list[str], chance: random.Random, vocabulary: Sequence[str]) -> list[str]:
    return " ".join(words).replace("e", "é", 1).replace("a", "à", 1).split()


def prefix(words: list[str], chance: random.Random, vocabulary: Sequence[str]) -> list[str]:
    return ["Q:", *words]


# Each edit, with how many of a row's texts get it.
EDITS: dict[str, tuple[Edit, int]] = {
    "word": (change_word, 2),
    "one side": (change_word, 1),
    "typo": (mistype, 2),
    "accent": (accent, 2),
    "prefix": (prefix, 2),
}


def read(name: str, split: str | None = None) -> Examples:
    return SourceHandle(name, Source(use=name, split=split)).examples()


def target_and_source(name: str, ours: str | None, theirs: str | None) -> tuple[Examples, Examples]:
    if ours is not None:
        return read(name, ours), read(name, theirs)
    whole = read(name)
    order = random.Random(0).sample(range(len(whole)), len(whole))
    return whole.take(order[::2]), whole.take(order[1::2])


def planted_copies(target: Examples, edit: Edit, sides: int) -> list[Texts]:
    """Copy some of the target's rows, with the edit made in the first `sides` of a row's texts."""
    chance = random.Random(0)
    words = (word.lower() for row in target.texts for text in row for word in text.split())
    vocabulary = [word for word in words if word.isalpha()]
    rows = chance.sample(list(target.texts), min(PLANTED, len(target)))
    if target.form.shape == "words":
        return [tuple(edit(list(row), chance, vocabulary)) for row in rows]
    return [
        (*(" ".join(edit(text.split(), chance, vocabulary)) for text in row[:sides]), *row[sides:])
        for row in rows
    ]


def found_share(copies: list[Texts], others: Sequence[Texts], target: Examples) -> float:
    source = replace(target, texts=[*copies, *others], labels=None, rows=None)
    return sum(at < len(copies) for at in find_copies(source, target).positions) / len(copies)


def accuracy(cases: Sequence[tuple[str, str | None, str | None]]) -> None:
    """Print the share of a source's own rows that go, and of copies planted among them."""
    print(f"{'set':<20}{'target':>7}{'source':>7}{'removed':>9}", *(f"{e:>9}" for e in EDITS))
    for name, ours, theirs in cases:
        target, source = target_and_source(name, ours, theirs)
        copies = find_copies(source, target)
        removed = len(copies.near) / (len(source) - len(copies.exact))
        shares = []
        for edit, sides in EDITS.values():
            planted = planted_copies(target, edit, sides)
            shares.append(f"{found_share(planted, source.texts, target):>9.1%}")
        print(f"{name:<20}{len(target):>7}{len(source):>7}{removed:>9.2%}", *shares, flush=True)


def speed(rows: int) -> None:
    """Time a source of real sentences, paired at random, against all of STS-B's training pairs."""
    target = read("stsb")
    sets = (read(name) for name in ("qqp_sample", "snli", "mrpc", "sick", "mqp", "rqe"))
    sentences = sorted({text for each in sets for row in each.texts for text in row})
    chance = random.Random(0)
    texts = [tuple(chance.choices(sentences, k=2)) for _ in range(rows)]
    started = time.process_time()
    copies = find_copies(Examples("similarity", texts, None), target)
    seconds = time.process_time() - started
    print(f"{rows:,} rows against {len(target):,}: {seconds:.1f} s of CPU, {len(copies.near)} near")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=[*CASES, "speed"])
    parser.add_argument("--rows", type=int, default=400_000)
    arguments = parser.parse_args()
    if arguments.what == "speed":
        speed(arguments.rows)
    else:
        accuracy(CASES[arguments.what])
