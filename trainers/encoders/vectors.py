"""Encodes texts with a body that no longer changes, and remembers the recent ones."""

import time
from collections.abc import Sequence
from itertools import accumulate, pairwise
from weakref import WeakKeyDictionary

import torch
from cachetools import LRUCache
from torch import Tensor

from taskpick.spaces.examples import Texts
from taskpick.trainers.encoders.body import Body
from taskpick.trainers.encoders.inference import infer
from taskpick.trainers.encoders.tokens import Reading, Row

_REMEMBERED_BYTES = 128 * 2**20
_TIMED_TOKENS = {"cpu": 1000, "cuda": 30_000}

_remembered: WeakKeyDictionary[Body, LRUCache[tuple[object, ...], Tensor]] = WeakKeyDictionary()
_token_seconds: WeakKeyDictionary[Body, float] = WeakKeyDictionary()


def vectors_of(
    body: Body, texts: Sequence[Texts], reading: Reading, length: int, *, whole: bool
) -> list[Tensor]:
    """Give each row's (passages, width) vectors, or its (words, width) ones, on the CPU.

    A row that is read `apart` must hold one text.
    """
    cache = _remembered.setdefault(body, LRUCache(_REMEMBERED_BYTES, lambda each: each.nbytes))
    found = {row: cache.get((row, reading, length, whole)) for row in texts}
    if new := [row for row, vectors in found.items() if vectors is None]:
        rows = body.tokenize(new, reading, length, whole=whole)
        units = [[row] if reading == "words" else row.passages_alone() for row in rows]
        vectors = infer(body, [each for own in units for each in own])[:, 0].cpu()
        sizes = map(len, new if reading == "words" else units)
        for row, (start, end) in zip(new, pairwise(accumulate(sizes, initial=0)), strict=True):
            # A copy, so that one remembered text does not keep all the others alive.
            found[row] = own = vectors[start:end].clone()
            if own.nbytes <= cache.maxsize:
                cache[row, reading, length, whole] = own
    return [torch.as_tensor(found[row]) for row in texts]


def unread(
    body: Body, texts: Sequence[Texts], reading: Reading, length: int, *, whole: bool
) -> list[Texts]:
    """List the distinct rows that `vectors_of` would have to encode."""
    cache = _remembered.get(body, ())
    return [row for row in dict.fromkeys(texts) if (row, reading, length, whole) not in cache]


def token_seconds(body: Body, rows: Sequence[Row]) -> float:
    """Time a forward pass over some of the rows, once for each body, and divide by their tokens."""
    if body not in _token_seconds:
        sample, tokens = [], 0
        for row in (each for whole in rows for each in whole.passages_alone()):
            sample.append(row)
            tokens += row.tokens
            if tokens > _TIMED_TOKENS.get(body.device.type, 0):
                break
        infer(body, sample[:1])  # The first pass sets the kernels up.
        started = time.perf_counter()
        infer(body, sample).cpu()
        _token_seconds[body] = (time.perf_counter() - started) / tokens
    return _token_seconds[body]
