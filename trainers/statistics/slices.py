"""Cuts a set of rows into slices: by label, length, a user's column and similar text."""

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from taskpick.spaces.examples import Examples
from taskpick.spaces.reading.cells import number
from taskpick.trainers.labels.label_type import Floats
from taskpick.trainers.labels.table import label_type

_FEWEST_ROWS = 5
_MOST_VALUES = 20
_QUANTILES = 4
_CLUSTER_ROWS = 30
_MOST_CLUSTERS = 8


class Cut(NamedTuple):
    by: str
    name: str
    text: str | None
    """The user's own words for the slice, which `name` never holds."""
    rows: NDArray[np.intp]


def cut(examples: Examples, columns: Sequence[str]) -> list[Cut]:
    """Slice the rows by their texts, columns and gold labels, and never by predictions."""
    cuts = [*_by_label(examples)]
    for column in columns:
        cuts += _by_column(column, examples.columns[column])
    if any(examples.texts):
        texts = [" ".join(row) for row in examples.texts]
        lengths = np.array([len(text.split()) for text in texts], np.float64)
        cuts += (Cut("length", f"{span} words", None, rows) for span, rows in _quantiles(lengths))
        cuts += _by_cluster(texts)
    return [each for each in cuts if _FEWEST_ROWS <= len(each.rows) < len(examples)]


def _by_label(examples: Examples) -> Iterator[Cut]:
    measure = label_type(examples.kind)
    if measure.absent is None:
        names, outcomes = measure.outcomes(examples.gold, examples.gold)
        own = np.array([name for name, _ in outcomes])
        common = dict(Counter(own.tolist()).most_common(_MOST_VALUES))
        for name in filter(common.get, names):
            yield Cut(measure.category, name, None, np.flatnonzero(own == name))


def _by_column(column: str, cells: Sequence[str]) -> Iterator[Cut]:
    counts = Counter(cells)
    if len(counts) > _MOST_VALUES and all(number(cell) is not None for cell in counts if cell):
        values = np.array([number(cell) for cell in cells], np.float64)
        for rank, (span, rows) in enumerate(_quantiles(values), 1):
            yield Cut(column, f"range {rank}", span, rows)
        return
    common = [cell for cell, count in counts.most_common(_MOST_VALUES) if count >= _FEWEST_ROWS]
    own = np.array(cells, dtype=object)
    for rank, cell in enumerate(common, 1):
        yield Cut(column, f"value {rank}", cell or "(empty)", np.flatnonzero(own == cell))
    yield Cut(column, "other values", None, np.flatnonzero(~np.isin(own, common)))


def _quantiles(values: Floats) -> Iterator[tuple[str, NDArray[np.intp]]]:
    edges = np.nanquantile(values, np.arange(1, _QUANTILES) / _QUANTILES)
    parts = np.where(np.isnan(values), -1, np.searchsorted(edges, values))
    for part in np.unique(parts[parts >= 0]):
        rows = np.flatnonzero(parts == part)
        low, high = values[rows].min(), values[rows].max()
        yield f"{low:g}" if low == high else f"{low:g} to {high:g}", rows


def _by_cluster(texts: Sequence[str]) -> Iterator[Cut]:
    """Cluster by k-means on TF-IDF, and name each cluster by the words that set it apart."""
    count = min(len(set(texts)) // _CLUSTER_ROWS, _MOST_CLUSTERS)
    if count < 2:
        return
    from sklearn.cluster import KMeans  # Slow to import, and bare labels do without it.
    from sklearn.feature_extraction.text import TfidfVectorizer

    reader = TfidfVectorizer(
        token_pattern=r"[^\W\d_]{2,}", stop_words="english", min_df=2, max_features=5000
    )
    try:
        vectors = reader.fit_transform(texts)
    except ValueError:  # No word occurs in two rows.
        return
    with warnings.catch_warnings(action="ignore"):  # Of fewer distinct rows than clusters.
        model = KMeans(count, n_init=3, random_state=0).fit(vectors)
    excess = model.cluster_centers_ - np.asarray(vectors.mean(axis=0))
    words = reader.get_feature_names_out()
    for rank, (cluster, _) in enumerate(Counter(model.labels_).most_common(), 1):
        marks = ", ".join(words[np.argsort(-excess[cluster], kind="stable")[:3]])
        yield Cut(
            "similar text", f"cluster {rank}", marks, np.flatnonzero(model.labels_ == cluster)
        )
