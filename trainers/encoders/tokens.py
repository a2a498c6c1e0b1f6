"""Turns texts into token ids, without padding. It needs no torch.

Cutting and adding special tokens happen here and not in the tokenizer, which builds every window
of what it cuts off, and for a pair every combination of two windows.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tokenizers import Encoding, Tokenizer, normalizers
from tokenizers.implementations.bert_wordpiece import BertWordPieceTokenizer

from taskpick.spaces.examples import Examples, Texts
from taskpick.spaces.kinds import KINDS, Kind
from taskpick.spaces.recipe import Mode
from taskpick.trainers.encoders.settings import (
    longest_input,
    lower_cases,
    read_config,
    sentence_settings,
)

Reading = Literal["together", "apart", "words"]
"""A pair as one sequence, each text as its own, or running words that each get a label."""

# The tokenizer's own objects are large, so few are alive at once.
_CHUNK_ROWS = 2048
_CHUNK_CHARACTERS = 500_000
_LEAST_CHARACTERS_READ = 100_000
_CHARACTERS_READ_PER_TOKEN = 100


class Row(NamedTuple):
    sequences: tuple[NDArray[np.int32], ...]
    """Each (2, tokens): token ids above token type ids."""
    words: NDArray[np.intp] | None = None
    """For the `words` reading, each word's first token, counted through all the sequences."""

    @property
    def tokens(self) -> int:
        return sum(sequence.shape[1] for sequence in self.sequences)


class _Template:
    """The special tokens that a tokenizer puts around one text or two, and each token's type."""

    def __init__(self, tokenizer: Tokenizer, texts: int, max_length: int) -> None:
        sample = tokenizer.encode(*"ab"[:texts])
        cells = zip(sample.sequence_ids, sample.ids, sample.type_ids, strict=True)
        self.runs: list[tuple[int | None, list[int], list[int]]] = []
        """Each is a text's number, or `None` for special tokens, then ids and types."""
        for text, run in groupby(cells, key=lambda cell: cell[0]):
            _, ids, types = zip(*run, strict=True)
            self.runs.append((text, list(ids), list(types)))
        self.lead = len(self.runs[0][1]) if self.runs[0][0] is None else 0
        self.room = max(1, max_length - sample.sequence_ids.count(None))
        """How many tokens the texts may have between them."""

    def fill(self, texts: Sequence[list[int]]) -> NDArray[np.int32]:
        """Return (2, tokens): the ids above their types."""
        ids: list[int] = []
        types: list[int] = []
        for text, own_ids, own_types in self.runs:
            ids += own_ids if text is None else texts[text]
            types += own_types if text is None else own_types[:1] * len(texts[text])
        # A decoder adds no special tokens, and no model can read an empty sequence.
        return np.array([ids or [0], types or [0]], dtype=np.int32)

    def cut(self, texts: Sequence[list[int]]) -> Sequence[list[int]]:
        """Shorten the longer text first, as the stock tokenizers do."""
        if sum(map(len, texts)) <= self.room:
            return texts
        if len(texts) == 1:
            return [texts[0][: self.room]]
        shorter = min(*map(len, texts), self.room // 2)
        first = self.room - shorter if len(texts[0]) > len(texts[1]) else shorter
        return [texts[0][:first], texts[1][: self.room - first]]


def reading_of(kind: Kind, mode: Mode) -> Reading:
    shape = KINDS[kind].shape
    if shape == "words":
        return "words"
    return "together" if (shape, mode) == ("pair", "cross") else "apart"


def bare_copy(tokenizer: Tokenizer, *, lower_case: bool = False) -> Tokenizer:
    """Copy a tokenizer so that it neither pads nor cuts, which the functions here require."""
    bare: Tokenizer = Tokenizer.from_str(tokenizer.to_str())
    bare.no_padding()
    bare.no_truncation()
    if lower_case:
        others = [bare.normalizer] if bare.normalizer is not None else []
        bare.normalizer = normalizers.Sequence([normalizers.Lowercase(), *others])
    return bare


def tokenize(
    tokenizer: Tokenizer,
    texts: Sequence[Texts],
    reading: Reading,
    max_length: int,
    prompt: str = "",
) -> list[Row]:
    """Tokenize rows of one text or two. `prompt` goes before each sequence."""
    template = _Template(tokenizer, 2 if reading == "together" else 1, max_length)
    return [
        Row(tuple(template.fill(template.cut(sequence)) for sequence in row))
        for row in _encode(tokenizer, texts, reading, max_length, prompt)
    ]


def tokenize_words(
    tokenizer: Tokenizer, texts: Sequence[Texts], max_length: int, *, joined: bool = False
) -> list[Row]:
    """Tokenize words as `is_split_into_words` does, and read a long row in several windows.

    With `joined` the words are one running text, as taggers of member format 1 learned them.
    """
    template, rows = _Template(tokenizer, 1, max_length), []
    for chunk in _chunks(texts):
        inputs = [[" ".join(words)] if joined else list(words) for words in chunk]
        encodings = tokenizer.encode_batch(inputs, is_pretokenized=True, add_special_tokens=False)
        for words, encoding in zip(chunk, encodings, strict=True):
            rows.append(_windows(template, encoding.ids, _first_pieces(words, encoding, joined)))
    return rows


def count_truncated(
    folder: Path, examples: Examples, mode: Mode, max_length: int, prompt: str | None = None
) -> int:
    """Count the rows that lose tokens. Tagging rows never do, since they are read in windows."""
    reading = reading_of(examples.kind, mode)
    if reading == "words":
        return 0
    max_length = min(max_length, longest_input(read_config(folder)) or max_length)
    settings = sentence_settings(folder, mode)
    tokenizer = bare_copy(_light_tokenizer(folder), lower_case=settings.lower_case)
    room = _Template(tokenizer, 2 if reading == "together" else 1, max_length).room
    prompt = settings.prompt if prompt is None else prompt
    rows = _encode(tokenizer, examples.texts, reading, max_length, prompt)
    return sum(any(sum(map(len, sequence)) > room for sequence in row) for row in rows)


def _light_tokenizer(folder: Path) -> Tokenizer:
    if (folder / "tokenizer.json").is_file():
        return Tokenizer.from_file(str(folder / "tokenizer.json"))
    if (folder / "vocab.txt").is_file() and read_config(folder)["model_type"] != "mpnet":
        built = BertWordPieceTokenizer(str(folder / "vocab.txt"), lowercase=lower_cases(folder))
        return Tokenizer.from_str(built.to_str())
    # Only transformers can convert the rarer formats, and it is slow to import.
    from taskpick.trainers.encoders.loading import load_tokenizer

    converted: Tokenizer = load_tokenizer(folder).backend_tokenizer
    return converted


def _chunks(texts: Sequence[Texts]) -> Iterator[Sequence[Texts]]:
    start = characters = 0
    for end, row in enumerate(texts, 1):
        characters += sum(map(len, row))
        if characters >= _CHUNK_CHARACTERS or end - start == _CHUNK_ROWS or end == len(texts):
            yield texts[start:end]
            start, characters = end, 0


def _encode(
    tokenizer: Tokenizer, texts: Sequence[Texts], reading: Reading, max_length: int, prompt: str
) -> Iterator[Sequence[Sequence[list[int]]]]:
    """Yield each row's sequences, each as the uncut ids of its one or two texts."""
    read = max(_LEAST_CHARACTERS_READ, _CHARACTERS_READ_PER_TOKEN * max_length)
    for chunk in _chunks(texts):
        columns = []
        for number, column in enumerate(zip(*chunk, strict=True)):
            lead = "" if number and reading == "together" else prompt
            inputs = [lead + text[:read] for text in column]
            encodings = tokenizer.encode_batch_fast(inputs, add_special_tokens=False)
            columns.append([encoding.ids for encoding in encodings])
        for row in zip(*columns, strict=True):
            yield [row] if reading == "together" else [[ids] for ids in row]


def _first_pieces(words: Texts, encoding: Encoding, joined: bool) -> NDArray[np.intp]:
    """Find each word's first token. A word that yields none is read at the token after it."""
    if not joined:
        return np.searchsorted(np.array(encoding.word_ids), np.arange(len(words)))
    starts = np.cumsum([0, *(len(word) + 1 for word in words)])[:-1]
    return np.searchsorted([end for _, end in encoding.offsets], starts, side="right")


def _windows(template: _Template, ids: list[int], first_pieces: NDArray[np.intp]) -> Row:
    room = template.room
    windows = tuple(template.fill([ids[at : at + room]]) for at in range(0, len(ids) or 1, room))
    starts = np.cumsum([0, *(window.shape[1] for window in windows)])
    places = starts[first_pieces // room] + template.lead + first_pieces % room
    return Row(windows, np.where(first_pieces < len(ids), places, starts[-1] - 1))
