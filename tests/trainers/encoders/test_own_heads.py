"""Training starts from a checkpoint's own head wherever its labels fit the target's."""

import numpy as np
import pytest
import torch
import transformers as hf

from taskpick.spaces.examples import Examples
from taskpick.trainers.encoders.body import Body
from taskpick.trainers.steps.task import new_task

NLI = ("contradiction", "entailment", "neutral")


def started(folder, examples):
    """Give the untrained head and what it predicts."""
    body = Body(folder, "cross")
    reading = {"pair": "together", "text": "apart", "words": "words"}[examples.form.shape]
    task = new_task(body, examples, body.tokenize(examples.texts, reading, 100))
    task.calibrate(body)
    with torch.no_grad():
        return task.head, task.head.predict(body(task.rows))


@torch.no_grad()
def stock_logits(folder, texts, model_class=hf.AutoModelForSequenceClassification):
    inputs = hf.AutoTokenizer.from_pretrained(folder)(texts, padding=True, return_tensors="pt")
    return model_class.from_pretrained(folder)(**inputs).logits


@pytest.mark.parametrize(
    "classes", [("ENTAILMENT", "NEUTRAL", "CONTRADICTION"), ("Supports", "Neutral", "Refutes")]
)
def test_classes_are_matched_by_name(random_encoder, pairs, classes):
    folder = random_encoder("roberta", "SequenceClassification", NLI)
    _, shares = started(folder, Examples("pair_class", pairs, [classes[0]] * 5, classes))
    torch.testing.assert_close(shares, stock_logits(folder, pairs)[:, [1, 2, 0]].softmax(1))


def test_an_entailment_head_scores_similarity(random_encoder, scored):
    folder = random_encoder("roberta", "SequenceClassification", NLI)
    logits = stock_logits(folder, scored.texts)
    lead = logits[:, 1] - logits[:, [0, 2]].mean(1)
    assert np.corrcoef(started(folder, scored)[1], lead)[0, 1] == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("classes", [("0", "1"), ("True", "False")])
def test_a_score_starts_a_yes_or_no_head(random_encoder, pairs, classes):
    folder = random_encoder("roberta", "SequenceClassification")
    _, shares = started(folder, Examples("pair_class", pairs, [*classes * 2, classes[0]], classes))
    odds = shares[:, int(classes[1] == "1")].logit()
    assert np.corrcoef(odds, stock_logits(folder, pairs)[:, 0])[0, 1] == pytest.approx(1, abs=1e-4)


def test_a_taggers_head_is_kept(random_encoder):
    folder = random_encoder("bert", "TokenClassification", ("O", "B-x", "I-x"))
    _, shares = started(folder, Examples("tagging", [("a", "b")], [("O", "B-x")], ("B-x", "O")))
    logits = stock_logits(folder, ["a b"], hf.AutoModelForTokenClassification)[0, 1:3]
    torch.testing.assert_close(shares, logits[:, [1, 0]].softmax(1))


@pytest.mark.parametrize(
    ("labels", "kind", "classes"),
    [
        (NLI, "pair_class", ("red", "green", "blue")),
        (("LABEL_0", "LABEL_1"), "similarity", ()),
        (("LABEL_0",), "text_score", ()),
        (("LABEL_0",), "text_class", ("0", "1")),
        (("text_score",), "similarity", ()),
    ],
)
def test_a_head_for_other_labels_is_left_behind(random_encoder, pairs, labels, kind, classes):
    texts = [pair[:1] for pair in pairs] if kind.startswith("text") else pairs
    examples = Examples(kind, texts, [classes[0]] * 5 if classes else range(5), classes)
    head, _ = started(random_encoder("bert", "SequenceClassification", labels), examples)
    assert not head.weight.any() and head.rate(1e-4) > 1e-4
