"""Describes rows by TF-IDF of their words and letters.

Terms are hashed, so no word list is stored. Stored weights follow these rules, so a change to them
needs a new member format.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.feature_extraction import FeatureHasher
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.preprocessing import normalize

from taskpick.spaces.examples import Texts
from taskpick.spaces.kinds import Shape
from taskpick.trainers.learners.ridge import Block

Counts = dict[str, Any]
"""For each sort of term, a sparse (texts, hashes) matrix. A pair's two texts follow each other."""
Rarities = Mapping[str, NDArray[Any]]
"""For each sort of term, `SORT/hashes` of those seen in training, and `SORT/idf` for each."""

HASHES = 2**22
# Kana and Han are written without spaces, so each character counts as a word.
WORD = r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+|[^\w\s]"
_COUNTING = {"n_features": HASHES, "alternate_sign": False, "dtype": np.float32}
_COUNTERS = {
    "words": HashingVectorizer(token_pattern=WORD, ngram_range=(1, 2), norm=None, **_COUNTING),
    "letters": HashingVectorizer(analyzer="char_wb", ngram_range=(3, 5), norm=None, **_COUNTING),
}


def count_terms(shape: Shape, rows: Sequence[Texts]) -> Counts:
    texts = [text for row in rows for text in row]
    if shape != "words":
        return {sort: counter.transform(texts) for sort, counter in _COUNTERS.items()}
    contexts = FeatureHasher(input_type="string", **_COUNTING).transform(_contexts(rows))
    return {"words": contexts, "letters": _COUNTERS["letters"].transform(texts)}


def count_phrases(texts: Sequence[str]) -> Block:
    """Count runs of one to three words."""
    return HashingVectorizer(
        token_pattern=WORD, ngram_range=(1, 3), norm=None, **_COUNTING
    ).transform(texts)


def rarities(counts: Counts) -> Rarities:
    found: dict[str, NDArray[Any]] = {}
    for sort, matrix in counts.items():
        hashes, texts = np.unique(matrix.indices, return_counts=True)
        idf = 1 + np.log((1 + matrix.shape[0]) / (1 + texts))
        found |= {f"{sort}/hashes": hashes, f"{sort}/idf": idf.astype(np.float32)}
    return found


def ngram_blocks(shape: Shape, counts: Counts, known: Rarities) -> dict[str, Block]:
    """Give a block for each sort of term. A pair's says what its texts share and what differs."""
    blocks, overlaps = {}, []
    for sort, matrix in counts.items():
        hashes, idf = known[f"{sort}/hashes"], known[f"{sort}/idf"]
        # An unseen term weighs as the rarest seen one does, so that a pair can still share it.
        weights = np.full(HASHES, idf.max(initial=1), dtype=np.float32)
        weights[hashes] = idf
        weighed = matrix.copy()
        weighed.data = (1 + np.log(matrix.data)) * weights[matrix.indices]
        weighed = normalize(weighed)
        if shape != "pair":
            blocks[sort] = weighed[:, hashes]
            continue
        first, second = weighed[::2], weighed[1::2]
        overlaps.append(np.asarray(first.multiply(second).sum(axis=1)))
        own = (a - a.multiply(b > 0) for a, b in ((first, second), (second, first)))
        if sort == "words":
            parts = (first.minimum(second), *own)
            blocks[sort] = sparse.hstack([part[:, hashes] for part in parts], format="csr")
    return blocks | ({"overlap": np.hstack(overlaps)} if overlaps else {})


def _contexts(rows: Sequence[Texts]) -> Iterator[list[str]]:
    """Describe each word by itself and its neighbours, and by their capitals and digits."""
    for words in rows:
        padded = ["", "", *words, "", ""]
        forms = [re.sub(r"(.)\1+", r"\1", "".join(map(_form, word))) for word in padded]
        for at in range(2, len(padded) - 2):
            near = [f"{step} {padded[at + step].lower()}" for step in range(-2, 3)]
            yield [*near, *(f"form {step} {forms[at + step]}" for step in (-1, 0, 1))]


def _form(letter: str) -> str:
    return (
        "0" if letter.isdigit() else "A" if letter.isupper() else "a" if letter.isalpha() else "-"
    )
