"""A trial's fold models, loaded for prediction."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from taskpick.spaces.examples import Predictions, Texts
from taskpick.spaces.files import replacing
from taskpick.trainers.encoders.inference import infer
from taskpick.trainers.encoders.tokens import reading_of
from taskpick.trainers.training.member_files import (
    FoldModel,
    MemberSettings,
    member_files,
    read_member,
)

_CHUNK_ROWS = 4096
_REMEMBERED_BYTES = 256 * 2**20


class Member:
    def __init__(self, settings: MemberSettings, models: Sequence[FoldModel]) -> None:
        self._settings, self._models = settings, models
        self._reading = reading_of(settings.kind, settings.mode)
        self._body = models[0].body
        self._vectors: OrderedDict[str, NDArray[np.float32]] = OrderedDict()
        """Recent texts, each with its (folds, width) vectors."""
        self._lock = threading.Lock()  # Servers predict from several threads.

    @property
    def transformers(self) -> int:
        return len(self._models) * self._settings.encoders

    @torch.no_grad()
    def predict(self, texts: Sequence[Texts]) -> Predictions:
        """The mean of the fold models, in the labels' own units and unclipped."""
        classes = len(self._settings.classes)
        parts = [np.empty((0, classes) if classes else 0, dtype=np.float32)]
        by_fold = self._from_vectors if self._reading == "apart" else self._from_rows
        for start in range(0, len(texts), _CHUNK_ROWS):
            with self._lock:
                predictions = by_fold(texts[start : start + _CHUNK_ROWS])
            parts.append(torch.stack(predictions).mean(0).cpu().numpy())
        return np.concatenate(parts)

    def _from_rows(self, texts: Sequence[Texts]) -> list[Tensor]:
        rows = self._body.tokenize(texts, self._reading, self._settings.max_length)
        return [infer(body, rows, head.predict) for body, head in self._models]

    def _from_vectors(self, texts: Sequence[Texts]) -> list[Tensor]:
        self._remember(list(dict.fromkeys(text for row in texts for text in row)))
        vectors = np.array([[self._vectors[text] for text in row] for row in texts])
        while len(self._vectors) * vectors[0, 0].nbytes > _REMEMBERED_BYTES:
            self._vectors.popitem(last=False)
        by_fold = torch.from_numpy(vectors).to(self._body.device).unbind(2)
        return [model.head.predict(v) for model, v in zip(self._models, by_fold, strict=True)]

    def _remember(self, texts: Sequence[str]) -> None:
        if new := [text for text in texts if text not in self._vectors]:
            rows = self._body.tokenize([(t,) for t in new], "apart", self._settings.max_length)
            vectors = torch.cat([infer(model.body, rows) for model in self._models], dim=1)
            # Copies, so that one remembered text does not keep its whole chunk alive.
            self._vectors.update(zip(new, map(np.copy, vectors.cpu().numpy()), strict=True))
        for text in texts:
            self._vectors.move_to_end(text)


def load_member(folder: Path, device: str | None = None) -> Member:
    """Load onto `device`: by default a GPU if there is one."""
    settings, models = read_member(folder)
    for model in models:
        nn.ModuleList(model).to(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    return Member(settings, models)


def merge_folds(folder: Path, out: Path) -> None:
    """Write a member of one transformer, whose weights are the mean of the fold models'."""
    settings, models = read_member(folder)
    states = [nn.ModuleList(model).state_dict() for model in models]
    for name, tensor in states[0].items():
        if tensor.is_floating_point():
            tensor.copy_(torch.stack([state[name] for state in states]).mean(0))
    with replacing(out) as aside:
        for name, content in member_files(settings, models[:1]).items():
            (aside / name).parent.mkdir(parents=True, exist_ok=True)
            (aside / name).write_bytes(content)
