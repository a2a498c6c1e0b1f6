"""Reads the quality benchmark's targets, and gives them cheap features."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from quality_support.targets import load_split, texts_of
from sklearn.feature_extraction.text import TfidfVectorizer

from taskpick.spaces.examples import Examples
from taskpick.spaces.kinds import KINDS, names_in

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def whole_target(folder: Path, name: str) -> Examples:
    """Pool a target's training and test rows, so that they can be drawn again many times."""
    split = load_split(name, folder)
    rows, kind = [*split.train, *split.test], split.target.kind
    texts = [tuple(row.get("tokens") or texts_of(row)) for row in rows]
    labels = [row.get("tags", row.get("label")) for row in rows]
    order = tuple if kind == "tagging" else lambda names: tuple(sorted(names))
    labels = [order(label) if isinstance(label, list) else label for label in labels]
    names = () if KINDS[kind].is_score else {name for each in labels for name in names_in(each)}
    return Examples(kind, texts, labels, tuple(sorted(names)))


def features(rows: Examples) -> Any:
    """Give a row for each point: frozen vectors for pairs, and TF-IDF for texts and words."""
    if rows.form.shape == "text":
        reader = TfidfVectorizer(
            analyzer="char_wb", ngram_range=(2, 4), sublinear_tf=True, min_df=3
        )
        table = reader.fit_transform([text for (text,) in rows.texts])
        # The same distances in no more columns than rows, which makes each fit quick.
        values, vectors = np.linalg.eigh((table @ table.T).toarray())
        return vectors * np.sqrt(values.clip(0))
    if rows.form.shape == "words":
        points = [_clues(words, at) for words in rows.texts for at in range(len(words))]
        return TfidfVectorizer(analyzer=list, use_idf=False, min_df=2).fit_transform(points)
    from sentence_transformers import SentenceTransformer

    encoder = SentenceTransformer(ENCODER, device="cpu")
    first, second = (encoder.encode(list(side)) for side in zip(*rows.texts, strict=True))
    return np.column_stack([abs(first - second), 10 * first * second, (first * second).sum(axis=1)])


def _clues(words: Sequence[str], at: int) -> list[str]:
    word, padded = words[at].lower(), ["", *words, ""]
    around = [f"<{padded[at].lower()}", f">{padded[at + 2].lower()}"]
    return [word, f"-{word[-3:]}", f"+{word[:4]}", f"={words[at].istitle()}", *around]
