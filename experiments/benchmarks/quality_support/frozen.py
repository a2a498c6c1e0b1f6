"""The outputs of frozen encoders, for the training rows and then the test rows. They are cached."""

import io
from collections.abc import Callable
from functools import wraps

import numpy as np

from quality_support.scoring import MOST_TOKENS, pieces
from quality_support.targets import Split, texts_of
from taskpick.spaces.files import write_atomically

Outputs = Callable[[Split, str], np.ndarray]


def _cached(compute: Outputs) -> Outputs:
    @wraps(compute)
    def load(split: Split, encoder: str) -> np.ndarray:
        name = f"{compute.__name__}-{encoder.rpartition('/')[2]}-{split.fingerprint}.npy"
        path = split.folder / "frozen" / name
        if not path.exists():
            np.save(content := io.BytesIO(), compute(split, encoder))
            write_atomically(path, content.getbuffer())
        return np.load(path)

    return load


@_cached
def text_vectors(split: Split, encoder: str) -> np.ndarray:
    """One matrix for each side of a pair."""
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(encoder, device="cpu")
    model.max_seq_length = MOST_TOKENS
    prompt = "query: " if "/e5-" in encoder else None
    sides = zip(*map(texts_of, split.train + split.test), strict=True)
    how = {"prompt": prompt, "batch_size": 8, "normalize_embeddings": True}
    return np.stack([model.encode(list(side), **how) for side in sides])


@_cached
def word_vectors(split: Split, encoder: str) -> np.ndarray:
    """The mean of each word's tokens."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained(encoder), AutoModel.from_pretrained(encoder)
    found = []
    for words in pieces(split.train + split.test, "tokens"):
        how = {"truncation": True, "max_length": MOST_TOKENS, "return_tensors": "pt"}
        tokens = tokenizer(words, is_split_into_words=True, **how)
        with torch.inference_mode():
            states = model(**tokens).last_hidden_state[0].numpy()
        owns = np.arange(len(words))[:, None] == np.array(tokens.word_ids(), dtype=float)
        found.append((owns @ states / owns.sum(1, keepdims=True).clip(1)).astype(np.float16))
    return np.vstack(found)


@_cached
def pair_logits(split: Split, encoder: str) -> np.ndarray:
    from sentence_transformers import CrossEncoder

    model = CrossEncoder(encoder, max_length=MOST_TOKENS, device="cpu")
    pairs = [texts_of(row) for row in split.train + split.test]
    return model.predict(pairs, batch_size=8).reshape(len(pairs), -1)
