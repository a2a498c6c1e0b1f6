"""Each contender trains on the given batches, and returns the seconds of those after warm-up.

All use fused AdamW, clipping at 1.0 and the encoder's own dropout. On a GPU all use 16 bits; on a
CPU the peers do so only where `half` is given.
"""

import contextlib
import io
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import sentence_transformers as st
import torch
import transformers as hf
from datasets import Dataset
from sentence_transformers.cross_encoder.losses import MSELoss
from sentence_transformers.sentence_transformer.losses import CosineSimilarityLoss
from torch.utils.data import SequentialSampler

from taskpick.spaces.examples import Examples
from taskpick.spaces.recipe import Mode
from taskpick.spaces.spec.training import Training
from taskpick.trainers.encoders.body import Body
from taskpick.trainers.encoders.devices import half_precision
from taskpick.trainers.encoders.tokens import reading_of
from taskpick.trainers.training.stepper import Stepper
from taskpick.trainers.training.task import new_task
from throughput_support.workload import BATCH, MAX_LENGTH, WARM_STEPS, Batches, Workload

_RATE = 5e-5


def time_taskpick(work: Workload, batches: Batches, mode: Mode, half: bool = True) -> float:
    body = Body(work.folder, mode).to(work.device)
    rows = body.tokenize(work.pairs.texts, reading_of("similarity", mode), MAX_LENGTH)
    task = new_task(body, work.pairs, rows)
    task.calibrate(body)
    stamps = []
    # The embedding rows of the whole set are trained, as in a full epoch, not just these batches'.
    with body.training_on(rows, 1.0):
        stepper = Stepper(body.train(), [task.head], Training(half_precision=half), _RATE)
        for number, batch in enumerate(batches, 1):
            stepper.step(task, np.array(batch), 1.0)
            if number in (WARM_STEPS, len(batches)):
                stamps.append(work.now())
    return stamps[1] - stamps[0]


def time_trainer(work: Workload, batches: Batches, half: bool = False) -> float:
    pairs = _in_order(work, batches)
    with stock_trainer(work, pairs, half=half, train_sampling_strategy="sequential") as trainer:
        return _timed(work, trainer)


def time_cross_encoder(work: Workload, batches: Batches) -> float:
    model = st.CrossEncoder(
        str(work.folder), num_labels=1, max_length=MAX_LENGTH, device=work.device
    )
    classes = st.CrossEncoderTrainer, st.CrossEncoderTrainingArguments
    return _time_library(work, batches, model, MSELoss(model), *classes)


def time_bi_encoder(work: Workload, batches: Batches) -> float:
    model = st.SentenceTransformer(str(work.folder), device=work.device)
    model.max_seq_length = MAX_LENGTH
    classes = st.SentenceTransformerTrainer, st.SentenceTransformerTrainingArguments
    return _time_library(work, batches, model, CosineSimilarityLoss(model), *classes)


@contextlib.contextmanager
def stock_trainer(work: Workload, pairs: Examples, **settings: Any) -> Iterator[hf.Trainer]:
    """The Hugging Face `Trainer`, on pairs tokenised beforehand and padded batch by batch."""
    hf.set_seed(settings.get("seed", 0))
    tokenizer = hf.AutoTokenizer.from_pretrained(work.folder)
    model = hf.AutoModelForSequenceClassification.from_pretrained(work.folder, num_labels=1)
    with _arguments(work, hf.TrainingArguments, **settings) as arguments:
        data = tokenised(tokenizer, pairs)
        yield hf.Trainer(model, arguments, train_dataset=data, processing_class=tokenizer)


def tokenised(tokenizer: Any, pairs: Examples) -> Dataset:
    columns = tokenizer(list(pairs.texts), truncation=True, max_length=MAX_LENGTH)
    return Dataset.from_dict({**columns, "label": list(pairs.gold)})


@contextlib.contextmanager
def _arguments(
    work: Workload, arguments_class: Any, half: bool = False, **settings: Any
) -> Iterator[Any]:
    precision = half_precision(torch.device(work.device)) if half or work.device != "cpu" else None
    # Trainers print their results, which would spoil `--json`.
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        yield arguments_class(
            folder,
            per_device_train_batch_size=BATCH,
            use_cpu=work.device == "cpu",
            bf16=precision == torch.bfloat16,
            fp16=precision == torch.float16,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            **{"num_train_epochs": 1, "learning_rate": _RATE, **settings},
        )


def _time_library(
    work: Workload, batches: Batches, model: Any, loss: Any, trainer: Any, arguments_class: Any
) -> float:
    pairs = _in_order(work, batches)
    first, second = zip(*pairs.texts, strict=True)
    data = Dataset.from_dict({"a": first, "b": second, "label": [g / 5 for g in pairs.gold]})

    def sequential(dataset: Dataset, **options: Any) -> st.DefaultBatchSampler:
        return st.DefaultBatchSampler(SequentialSampler(dataset), **options)

    with _arguments(work, arguments_class, batch_sampler=sequential) as arguments:
        return _timed(work, trainer(model=model, args=arguments, train_dataset=data, loss=loss))


def _in_order(work: Workload, batches: Batches) -> Examples:
    return work.pairs.take(row for batch in batches for row in batch)


def _timed(work: Workload, trainer: hf.Trainer) -> float:
    stamps = []

    class Stopwatch(hf.TrainerCallback):
        def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            if state.global_step in (WARM_STEPS, state.max_steps):
                stamps.append(work.now())

    trainer.add_callback(Stopwatch())
    trainer.train()
    return stamps[1] - stamps[0]
