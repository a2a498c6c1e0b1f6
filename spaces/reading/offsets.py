"""JSON records whose labels are spans of their text, as annotation tools export them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from taskpick.spaces.reading.cells import find_words
from taskpick.spaces.reading.tags import Span, tag_words

_TEXT_KEYS = ("text", "context", "sentence")
_SPAN_KEYS = ("spans", "entities", "annotations", "label", "labels")


def has_spans(records: Sequence[Any]) -> bool:
    """Whether the records hold a text and spans, and no plain label."""
    texts = [record for record in records if isinstance(record, dict) and _text_key(record)]
    if any(isinstance(record.get("label"), str) for record in texts):
        return False
    try:
        return any(next(_all_spans(record), None) for record in texts)
    except (ValueError, TypeError):
        return False


def tagged_record(record: Mapping[str, Any]) -> dict[str, Any]:
    text = record.get(_text_key(record) or "", "")
    spans = list(_all_spans(record))
    for span in spans:
        if not 0 <= span.start <= span.end <= len(text):
            raise ValueError(f"the span {span.start}-{span.end} is outside its text")
    words = find_words(text)
    others = {
        key: value
        for key, value in record.items()
        if isinstance(value, str) and key not in _TEXT_KEYS
    }
    return {**others, "tokens": [word[0] for word in words], "tags": tag_words(words, spans)}


def _text_key(record: Mapping[str, Any]) -> str | None:
    return next((key for key in _TEXT_KEYS if isinstance(record.get(key), str)), None)


def _all_spans(record: Mapping[str, Any]) -> Iterator[Span]:
    for key in _SPAN_KEYS:
        yield from _spans(record.get(key), key)


def _spans(value: Any, key: str) -> Iterator[Span]:
    if isinstance(value, list):
        if len(value) == 3 and _are_offsets(*value[:2]) and not str(value[2]).isdigit():
            yield Span(int(value[0]), int(value[1]), str(value[2]))
        else:
            for item in value:
                yield from _spans(item, key)
    elif isinstance(value, dict):
        start, end = (value.get(name, value.get(f"{name}_offset")) for name in ("start", "end"))
        if _are_offsets(start, end):
            name = value.get("label") or value.get("type") or key
            yield Span(int(str(start)), int(str(end)), str(name))
        elif isinstance(start, list) and isinstance(value.get("text"), list):
            # PHEE's layout: the key is the type, with a list of pieces for each mention.
            for texts, starts in zip(value["text"], start, strict=True):
                for text, offset in zip(texts, starts, strict=True):
                    yield Span(int(offset), int(offset) + len(text), key)
        for name, item in value.items():
            if name not in ("text", "start"):
                yield from _spans(item, name)


def _are_offsets(*values: Any) -> bool:
    return all(isinstance(value, str) and value.isdecimal() for value in values)
