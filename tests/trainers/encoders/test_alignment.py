import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoTokenizer

from taskpick.trainers.encoders.alignment import align
from taskpick.trainers.encoders.files import locate

PAIR = ("Fever and Cough", "no cough but fever")


@pytest.fixture(scope="module")
def folder(tiny_encoder):
    return locate(tiny_encoder)


def scaled(links):
    return pytest.approx((links - links.min()) / np.ptp(links), abs=0.006)


def test_a_bi_encoders_links_are_the_cosines_of_its_tokens(folder):
    model, tokenizer = AutoModel.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    with torch.no_grad():
        first, second = (model(**tokenizer(text, return_tensors="pt"))[0][0, 1:-1] for text in PAIR)
    found = align(folder, "bi", PAIR)
    assert (found.first, found.second) == (PAIR[0].split(), PAIR[1].split())
    cosines = torch.cosine_similarity(first[:, None], second[None], dim=2).numpy()
    assert np.array(found.weights) == scaled(cosines)


def test_a_cross_encoders_links_are_its_attention_between_the_texts(folder):
    model = AutoModel.from_pretrained(folder, attn_implementation="eager").eval()
    encoded = AutoTokenizer.from_pretrained(folder)(*PAIR, return_tensors="pt")
    with torch.no_grad():
        attention = torch.cat(model(**encoded, output_attentions=True).attentions).mean((0, 1))
    links = (attention + attention.T)[1:4, 5:9].numpy()
    assert np.array(align(folder, "cross", PAIR).weights) == scaled(links)


def test_long_texts_are_cut_and_impossible_ones_give_nothing(folder, tmp_path):
    assert np.shape(align(folder, "bi", ("pain " * 40, "rash today")).weights) == (32, 2)
    assert align(folder, "bi", ("pain", "")) is None
    assert align(tmp_path, "bi", PAIR) is None
