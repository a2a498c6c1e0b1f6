import numpy as np
import pytest

from taskpick.trainers.encoders.loading import Vocabulary, load_tokenizer
from taskpick.trainers.encoders.tokens import tokenize, tokenize_words


@pytest.fixture(params=["bert", "roberta", "xlnet"])
def vocabulary(request, random_encoder):
    return Vocabulary(load_tokenizer(random_encoder(request.param)))


def test_pairs_are_cut_as_the_stock_tokenizer_cuts_them(vocabulary, pairs):
    rows = tokenize(vocabulary.backend, pairs, "together", 24)
    expected = vocabulary.stock(pairs, truncation=True, max_length=24)["input_ids"]
    assert [row.sequences[0][0].tolist() for row in rows] == expected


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
