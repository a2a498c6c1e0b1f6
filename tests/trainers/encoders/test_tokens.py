import string

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from taskpick.trainers.encoders.loading import Vocabulary, load_tokenizer
from taskpick.trainers.encoders.tokens import tokenize, tokenize_words

LETTERS = string.ascii_lowercase * 2


@pytest.fixture(scope="module", params=["bert", "roberta", "xlnet", "gpt2"])
def vocabulary(request, random_encoder):
    return Vocabulary(load_tokenizer(random_encoder(request.param)))


@given(st.integers(1, 30), st.integers(0, 30), st.integers(8, 21))
def test_texts_are_cut_as_the_stock_tokenizer_cuts_them(vocabulary, first, second, max_length):
    pair = (" ".join(LETTERS[:first]), " ".join(LETTERS[::-1][:second]))
    for reading, row, text in (("together", pair, pair), ("apart", pair[:1], pair[0])):
        [found] = tokenize(vocabulary.backend, [row], reading, max_length)
        cut = {"truncation": True, "max_length": max_length, "return_token_type_ids": True}
        stock = vocabulary.stock([text], **cut)
        assert found.sequences[0].tolist() == [*stock["input_ids"], *stock["token_type_ids"]]


def test_text_that_is_cut_off_never_reaches_the_tokenizer_all_at_once(vocabulary):
    class Watched:
        encode, sizes = vocabulary.backend.encode, []

        def encode_batch_fast(self, texts, **options):
            encodings = vocabulary.backend.encode_batch_fast(texts, **options)
            assert not any(each.overflowing for each in encodings)
            self.sizes.append(sum(map(len, texts)))
            return encodings

    long = ("one dose " * 100_000, "a day " * 100_000)
    rows = tokenize(Watched(), [long, long], "together", 24)
    [short] = tokenize(vocabulary.backend, [(long[0][:900], long[1][:900])], "together", 24)
    assert max(Watched.sizes) == 100_000
    assert all(np.array_equal(row.sequences, short.sequences) for row in rows)


@pytest.mark.parametrize("max_length", [8, 100])
def test_every_word_is_read_at_its_first_piece_however_long_the_row(vocabulary, max_length):
    words = ("take", "b", "quinine", "with", "milk")
    [row] = tokenize_words(vocabulary.word_backend, [words], max_length)
    ids = np.concatenate(row.sequences, axis=1)[0]
    pieces = vocabulary.stock.convert_ids_to_tokens(ids[row.words].tolist())
    if vocabulary.needs_prefix_space:  # This vocabulary has no merges, so a space stands alone.
        assert pieces == ["Ġ"] * 5
    else:
        assert [piece.lstrip("▁") for piece in pieces] == list("tbqwm")
    assert max(sequence.shape[1] for sequence in row.sequences) <= max_length


def test_words_that_yield_no_token_still_get_a_place(vocabulary):
    texts = [("a", "\u200b", "b"), ("\u200b",), ()]
    rows = tokenize_words(vocabulary.word_backend, texts, 16)
    assert [len(row.words) for row in rows] == [3, 1, 0]
    assert all((row.words < row.tokens).all() for row in rows)
