"""Each architecture trains, and what it exports means the same to other libraries."""

import json

import numpy as np
import pytest
import torch
import transformers as hf

from taskpick.spaces.examples import Examples
from taskpick.spaces.recipe import Recipe
from taskpick.spaces.search_data import Fold, SearchData
from taskpick.spaces.spec.training import Training
from taskpick.trainers.member import load_member
from taskpick.trainers.outcome import TrialRequest
from taskpick.trainers.training.trial import run_trial

KNOWN = ["bert", "roberta", "distilbert", "mpnet", "xlnet"]
LABELS = [10.0, 30.0, 20.0, 50.0, 45.0]


@pytest.fixture
def export(tmp_path_factory):
    def train(encoder, mode, examples, metric="pearson", epochs=2):
        everything = tuple(range(len(examples)))
        data = SearchData(examples, examples, (Fold(everything, everything),), {}, metric)
        training = Training(epochs=epochs, max_length=24, learning_rate=1e-2, dropout=0)
        recipe = Recipe(encoder=str(encoder), mode=mode, training=training)
        outcome = run_trial(TrialRequest(recipe, 0), data)
        assert outcome.reason is None
        folder = tmp_path_factory.mktemp("member")
        for name, content in outcome.member_files.items():
            assert name.endswith((".json", ".safetensors"))
            assert str(encoder).encode() not in content
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        reloaded = load_member(folder, "cpu").predict(examples.texts)
        np.testing.assert_allclose(reloaded, outcome.predictions, rtol=1e-4, atol=1e-5)
        return folder, outcome.predictions

    return train


def stock_outputs(model_class, folder, texts):
    model, report = model_class.from_pretrained(folder / "fold0", output_loading_info=True)
    assert not report["missing_keys"]
    assert not report["unexpected_keys"]
    tokenizer = hf.AutoTokenizer.from_pretrained(folder / "fold0")
    with torch.no_grad():
        return model(**tokenizer(texts, padding=True, truncation=True, return_tensors="pt"))[0]


@pytest.mark.parametrize("model_type", KNOWN)
def test_a_cross_model_is_a_stock_classifier(export, random_encoder, pairs, model_type):
    examples = Examples("similarity", pairs, LABELS)
    folder, predictions = export(random_encoder(model_type), "cross", examples)
    outputs = stock_outputs(hf.AutoModelForSequenceClassification, folder, pairs)
    np.testing.assert_allclose(outputs[:, 0], predictions, rtol=1e-4)


@pytest.mark.parametrize("model_type", KNOWN)
def test_a_tagger_is_a_stock_token_classifier(export, random_encoder, model_type):
    examples = Examples("tagging", [("a", "b")] * 2, [("B-x", "O")] * 2, ("O", "B-x"))
    folder, predictions = export(random_encoder(model_type), "cross", examples, "span_f1", 12)
    outputs = stock_outputs(hf.AutoModelForTokenClassification, folder, ["a b"])
    first_word = outputs[0, 0 if model_type == "xlnet" else 1].softmax(0)
    np.testing.assert_allclose(first_word, predictions[0], atol=1e-5)


@pytest.mark.parametrize("model_type", [*KNOWN, "electra"])
def test_a_bi_model_scores_the_same_in_sentence_transformers(
    export, random_encoder, pairs, model_type
):
    library = pytest.importorskip("sentence_transformers")
    examples = Examples("similarity", pairs, LABELS)
    folder, predictions = export(random_encoder(model_type), "bi", examples)
    model = library.SentenceTransformer(str(folder / "fold0"), device="cpu")
    cosines = model.similarity_pairwise(*(model.encode(list(t)) for t in zip(*pairs, strict=True)))
    [fold] = json.loads((folder / "member.json").read_text())["folds"]
    scores = fold["cosine_scale"] * cosines + fold["cosine_offset"]
    np.testing.assert_allclose(scores, predictions, rtol=1e-3)


def test_the_old_bert_layout_exports_as_a_modern_cased_one(export, old_bert, pairs):
    folder, _ = export(old_bert, "bi", Examples("similarity", pairs, LABELS))
    assert hf.AutoTokenizer.from_pretrained(folder / "fold0").tokenize("Dose") == ["Dose"]
