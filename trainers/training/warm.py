"""What a worker keeps in memory between trials. Nothing here is ever trained or changed."""

from collections import OrderedDict
from collections.abc import Sequence
from functools import lru_cache

from taskpick.spaces.examples import Examples
from taskpick.trainers.encoders.body import Body
from taskpick.trainers.encoders.pretrained import Pretrained
from taskpick.trainers.encoders.tokens import Row, reading_of

_MOST_ENCODERS = 4
_MOST_ROWS = 500_000

_rows: OrderedDict[tuple[object, ...], Sequence[Row]] = OrderedDict()


@lru_cache(maxsize=_MOST_ENCODERS)
def pretrained_body(files: Pretrained) -> Body:
    """On the CPU. Copy it before use. The fingerprint makes a changed folder load afresh."""
    return files.load()


def token_rows(body: Body, fingerprint: str, examples: Examples, max_length: int) -> Sequence[Row]:
    reading = reading_of(examples.kind, body.mode)
    key = (fingerprint, examples.fingerprint, reading, max_length)
    if key not in _rows:
        _rows[key] = body.tokenize(examples.texts, reading, max_length)
    _rows.move_to_end(key)
    while len(_rows) > 1 and sum(map(len, _rows.values())) > _MOST_ROWS:
        _rows.popitem(last=False)
    return _rows[key]
