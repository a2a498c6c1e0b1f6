"""Fine-tuned peers for classes and tags, through their own libraries."""

import tempfile
from typing import Any

import numpy as np
import torch
import transformers
from datasets import Dataset

from quality_support.readers import Row
from quality_support.scoring import MINILM, MOST_TOKENS, encoder_for, labels, pieces, score
from quality_support.targets import Split, texts_of
from taskpick.trainers.hardware.devices import half_precision

_IGNORED = -100
_PRECISION = half_precision(torch.device("cpu"))
_QUIET = {"save_strategy": "no", "report_to": "none", "seed": 0}
_LONG_CHARACTERS = 1000


def setfit(split: Split) -> float:
    """With 5 pairs of each sort a row, for one epoch, so that long texts take minutes."""
    from setfit import SetFitModel, Trainer, TrainingArguments

    several = {"multi_target_strategy": "one-vs-rest"} if split.target.kind == "multi_label" else {}
    model = SetFitModel.from_pretrained(encoder_for(split), device="cpu", **several)
    _hasten_long_texts(model.model_body, split)
    train, test = ([row["text"] for row in rows] for rows in (split.train, split.test))
    rows = Dataset.from_dict({"text": train, "label": labels(split, split.train).tolist()})
    with tempfile.TemporaryDirectory() as scratch:
        pairs = 1 if split.quick else 5
        arguments = TrainingArguments(
            scratch, batch_size=16, num_iterations=pairs, show_progress_bar=False, **_QUIET
        )
        fitting = Trainer(model=model, args=arguments, train_dataset=rows)
        with torch.autocast("cpu", _PRECISION, _PRECISION is not None, cache_enabled=False):
            fitting.train_embeddings(*fitting.dataset_to_parameters(rows), args=arguments)
        fitting.train_classifier(*fitting.dataset_to_parameters(rows), args=arguments)
    return score(split, np.asarray(model.predict(test, as_numpy=True)))


def trainer(split: Split, english: str = MINILM) -> float:
    """The task guides' recipe. Their 2e-5 for 2 or 3 epochs is meant for far more rows than 200."""
    encoder, kind = encoder_for(split, english), split.target.kind
    tokenizer = transformers.AutoTokenizer.from_pretrained(encoder, model_max_length=MOST_TOKENS)
    gold = labels(split, split.train)
    names = np.array(split.classes) if kind == "multi_label" else np.unique(gold)
    transformers.set_seed(0)
    how: dict[str, Any] = {"num_labels": len(names)}
    if kind == "tagging":
        model = transformers.AutoModelForTokenClassification.from_pretrained(encoder, **how)
        collator = transformers.DataCollatorForTokenClassification(tokenizer)
        train, test = (_words(tokenizer, rows, names) for rows in (split.train, split.test))
    else:
        if kind == "multi_label":
            how["problem_type"] = "multi_label_classification"
        model = transformers.AutoModelForSequenceClassification.from_pretrained(
            encoder, ignore_mismatched_sizes=True, **how
        )
        _hasten_long_texts(model, split)
        collator = transformers.DataCollatorWithPadding(tokenizer)
        train, test = (
            [tokenizer(*texts_of(row), truncation=True) for row in rows]
            for rows in (split.train, split.test)
        )
        wanted = gold.astype(float) if kind == "multi_label" else np.searchsorted(names, gold)
        for tokens, label in zip(train, wanted.tolist(), strict=True):
            tokens["labels"] = label
    with tempfile.TemporaryDirectory() as scratch:
        arguments = transformers.TrainingArguments(
            scratch,
            # The entailment model is twice as wide as the others.
            learning_rate=1e-4 if english == MINILM else 3e-5,
            num_train_epochs=1 if split.quick else 10,
            per_device_train_batch_size=8,
            warmup_steps=0.1,
            weight_decay=0.01,
            use_cpu=True,
            # These two change little but the time, which they cut to a fraction.
            bf16=_PRECISION is not None,
            train_sampling_strategy="group_by_length",
            disable_tqdm=True,
            **_QUIET,
        )
        fitting = transformers.Trainer(model, arguments, collator, [dict(row) for row in train])
        fitting.train()
        fitting.args.train_sampling_strategy = "random"  # Or the test rows are reordered too.
        logits = fitting.predict([dict(row) for row in test]).predictions
    if kind == "multi_label":
        return score(split, (logits > 0).astype(int))
    best = names[logits.argmax(-1)]
    if kind == "tagging":
        best = [
            "O" if (span := tokens.word_to_tokens(at)) is None else tags[span.start]
            for tokens, tags, words in zip(test, best, pieces(split.test, "tokens"), strict=True)
            for at in range(len(words))
        ]
    return score(split, best)


def _hasten_long_texts(model: torch.nn.Module, split: Split) -> None:
    """Turn off dropout in attention. With it on, a CPU cannot use its fast kernel."""
    if np.mean([len(" ".join(texts_of(row))) for row in split.train]) > _LONG_CHARACTERS:
        for name, module in model.named_modules():
            if name.endswith("attention.self.dropout"):
                module.p = 0.0


def _words(tokenizer: Any, rows: list[Row], names: np.ndarray) -> list[Any]:
    """A word's tag goes on its first token."""
    numbers, found = {name: number for number, name in enumerate(names)}, []
    for words, tags in zip(pieces(rows, "tokens"), pieces(rows, "tags"), strict=True):
        tokens = tokenizer(words, is_split_into_words=True, truncation=True)
        tokens["labels"] = [_IGNORED] * len(tokens["input_ids"])
        for at, tag in enumerate(tags):
            if (span := tokens.word_to_tokens(at)) is not None:
                tokens["labels"][span.start] = numbers.get(tag, _IGNORED)
        found.append(tokens)
    return found
