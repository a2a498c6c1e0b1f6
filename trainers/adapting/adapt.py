"""Continues an encoder's pretraining, and saves it as a folder that a spec can name."""

import math
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from taskpick.spaces.errors import InputError, RunError
from taskpick.spaces.files import replacing, write_atomically
from taskpick.spaces.spec.training import Training
from taskpick.trainers.adapting.blocks import token_blocks
from taskpick.trainers.adapting.objectives import hidden_token_loss, objective_for
from taskpick.trainers.encoders.files import locate, needed_files
from taskpick.trainers.encoders.loading import (
    Vocabulary,
    load_tokenizer,
    load_transformer,
    make_contiguous,
)
from taskpick.trainers.encoders.settings import (
    INPUT_FILES,
    MODULES_FILE,
    PROMPTS_FILE,
    longest_input,
    read_config,
    read_modules,
)
from taskpick.trainers.hardware.choice import choose_device
from taskpick.trainers.hardware.devices import half_precision
from taskpick.trainers.hardware.gpu_memory import bears_half_precision
from taskpick.trainers.steps.schedule import rate_factors, target_schedule

Batch = Mapping[str, Tensor]
Progress = Callable[[int, int, float], None]
"""Told the steps done, the steps in all, and the last step's loss."""

_WARMUP = 0.1
_HELD_OUT_SHARE = 0.05
_MOST_HELD_OUT = 256
_REPORTS = 20


@dataclass(frozen=True)
class Settings:
    steps: int | None = None
    """By default one pass over the text."""
    batch_size: int = 16
    max_length: int = 128
    learning_rate: float = 5e-5
    seed: int = 0
    device: str | None = None
    """By default a GPU that works, or else the CPU."""


@dataclass(frozen=True)
class Adaptation:
    objective: str
    tokens: int
    steps: int
    loss_before: float
    """On blocks that were not trained on, with the same tokens hidden both times."""
    loss_after: float

    def __str__(self) -> str:
        return (
            f"{self.steps:,} steps of {self.objective} language modelling on {self.tokens:,} "
            f"tokens took the held-out loss from {self.loss_before:.3f} to {self.loss_after:.3f}."
        )


def adapt(
    encoder: str,
    texts: Iterable[str],
    out: Path,
    settings: Settings,
    progress: Progress = lambda done, steps, loss: None,
) -> Adaptation:
    """Train `encoder` on `texts` with its pretraining objective, and write it to `out`."""
    if out.is_file() or any(out.glob("*")):
        raise InputError(f"{out} is not empty. Give a new folder as --out.")
    device, folder = choose_device(settings.device), locate(encoder)
    vocabulary, base = Vocabulary(load_tokenizer(folder)), load_transformer(folder)
    objective = objective_for(base.config)
    length = min(settings.max_length, longest_input(read_config(folder)) or settings.max_length)
    # Permutation needs an even length.
    blocks = token_blocks(vocabulary.backend, texts, length - length % 2)

    torch.manual_seed(settings.seed)
    model = objective.model_class.from_pretrained(
        folder, config=base.config, dtype=torch.float32, use_kernels=False, local_files_only=True
    ).to(device)
    make_contiguous(model)
    collate = objective.collator_class(vocabulary.stock)

    def batches(groups: Iterable[Any]) -> Iterator[Batch]:
        return (collate(list(torch.from_numpy(blocks[rows]).long())) for rows in groups)

    held_groups, step_groups = _divide(len(blocks), settings)
    held_out = list(batches(held_groups))
    before = _held_out_loss(model, held_out)
    _train(model, batches(step_groups), len(step_groups), settings.learning_rate, progress)
    after = _held_out_loss(model, held_out)
    if not math.isfinite(after):
        raise RunError("training diverged, and nothing was saved. Lower --learning-rate.")
    _save(model.cpu(), base, vocabulary, folder, out)
    return Adaptation(objective.name, blocks.size, len(step_groups), before, after)


def _divide(blocks: int, settings: Settings) -> tuple[list[Any], list[Any]]:
    """Return the blocks of each held-out batch, and of each step."""
    order = np.random.default_rng(settings.seed).permutation(blocks)
    held, rest = np.split(order, [min(math.ceil(_HELD_OUT_SHARE * blocks), _MOST_HELD_OUT)])
    a_pass = math.ceil(len(rest) / settings.batch_size)
    steps = settings.steps or a_pass
    passes = Training(epochs=math.ceil(steps / a_pass), batch_size=settings.batch_size)
    schedule = target_schedule("adapt", len(rest), passes, settings.seed)[:steps]
    held_groups = np.array_split(held, math.ceil(len(held) / settings.batch_size))
    return held_groups, [rest[step.rows] for step in schedule]


def _train(
    model: Any, batches: Iterable[Batch], steps: int, rate: float, progress: Progress
) -> None:
    device = model.device.type
    precision = (
        half_precision(model.device) if bears_half_precision(model.config.to_dict()) else None
    )
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    scaler = torch.GradScaler(device, enabled=precision == torch.float16)
    model.train()
    for done, (batch, factor) in enumerate(zip(batches, rate_factors(steps, _WARMUP), strict=True)):
        with torch.autocast(device, precision, enabled=precision is not None):
            loss = hidden_token_loss(model, batch)
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.param_groups[0]["lr"] = rate * factor
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        if (done + 1) % math.ceil(steps / _REPORTS) == 0:
            progress(done + 1, steps, loss.item())
            if not loss.isfinite():
                return


@torch.no_grad()
def _held_out_loss(model: Any, batches: Sequence[Batch]) -> float:
    model.eval()
    return fmean(hidden_token_loss(model, batch).item() for batch in batches)


def _save(model: Any, base: Any, vocabulary: Vocabulary, source: Path, out: Path) -> None:
    if getattr(base, "pooler", None) is not None:
        # A language model has no pooler, and fine-tuning starts from the pretrained one.
        model.base_model.pooler = base.pooler
    with replacing(out) as aside:
        model.save_pretrained(aside)
        for name, content in vocabulary.files.items():
            write_atomically(aside / name, content)
        if len(read_modules(source)) > 1:  # An embedder keeps its pooling, layers and prompts.
            for path in needed_files(source):
                if path.parent != source or path.name in (MODULES_FILE, PROMPTS_FILE, *INPUT_FILES):
                    copy = aside / path.relative_to(source)
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(path, copy)
