"""Times taskpick's training steps beside those of Hugging Face's `Trainer`."""

import contextlib
import io
import time
from pathlib import Path
from typing import Any

import torch
import transformers

from taskpick.spaces.examples import Examples
from taskpick.trainers.doctor import made_up
from taskpick.trainers.encoders.loading import loading
from taskpick.trainers.hardware.devices import half_precision, wait_for
from taskpick.trainers.learners.engine import Engine

_BATCH = 16


def pairs_per_second(device: str, folder: Path) -> dict[str, float]:
    """Time the last of a few epochs: at BERT-tiny's size on a CPU, and at MiniLM's on a GPU.

    Both use dropout, and on a GPU half precision. The earlier epochs warm the kernels up.
    """
    on_cpu = device == "cpu"
    size, steps, epochs = (made_up.BERT_TINY, 10, 2) if on_cpu else (made_up.MINILM, 60, 3)
    encoder = made_up.write_encoder(folder, size, dropout=0.1)
    settings = {"epochs": 1, "batch_size": _BATCH, "dropout": 0.1, "learning_rate": 5e-5}
    request, data = made_up.trial(encoder, steps * _BATCH, **settings)
    engine = Engine(device)
    ours = [engine.run(request, data).step_seconds for _ in range(epochs)][-1]
    theirs = _trainer_seconds(encoder, data.train, torch.device(device), epochs)
    return {"taskpick": len(data.train) / ours, "Trainer": len(data.train) / theirs}


def _trainer_seconds(encoder: Path, pairs: Examples, device: torch.device, epochs: int) -> float:
    with loading(encoder):
        tokenizer = transformers.AutoTokenizer.from_pretrained(encoder)
        classifier = transformers.AutoModelForSequenceClassification
        # By default transformers would fetch compiled layers from the hub.
        model = classifier.from_pretrained(encoder, num_labels=1, use_kernels=False)
    rows = [
        {**tokenizer(*texts), "label": label}
        for texts, label in zip(pairs.texts, pairs.gold, strict=True)
    ]
    precision, stamps = None if device.type == "cpu" else half_precision(device), []

    class Stopwatch(transformers.TrainerCallback):
        def on_epoch_end(self, *_: Any, **__: Any) -> None:
            wait_for(device)
            stamps.append(time.perf_counter())

    arguments = transformers.TrainingArguments(
        str(encoder / "trainer"),
        num_train_epochs=epochs,
        per_device_train_batch_size=_BATCH,
        use_cpu=device.type == "cpu",
        bf16=precision == torch.bfloat16,
        fp16=precision == torch.float16,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    with contextlib.redirect_stdout(io.StringIO()):  # It prints its results.
        transformers.Trainer(
            model,
            arguments,
            train_dataset=rows,
            processing_class=tokenizer,
            callbacks=[Stopwatch()],
        ).train()
    return stamps[-1] - stamps[-2]
