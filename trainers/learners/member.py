"""Stores a trial's fold models as a member, loads them again, and predicts with them.

A member is a folder: `member.json`, and for each fold a folder that the stock libraries load.
"""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from taskpick.spaces.errors import InputError
from taskpick.spaces.examples import Examples, Predictions, Texts
from taskpick.spaces.files import replacing
from taskpick.spaces.kinds import KINDS, Kind
from taskpick.spaces.recipe import Fusion, Mode
from taskpick.trainers.encoders.body import Body
from taskpick.trainers.encoders.files import locate
from taskpick.trainers.encoders.fusion import fuse
from taskpick.trainers.encoders.inference import infer
from taskpick.trainers.encoders.settings import read_settings
from taskpick.trainers.encoders.stock import (
    Output,
    has_stock_classifier,
    json_file,
    safetensors_file,
    stock_files,
)
from taskpick.trainers.encoders.tokens import reading_of
from taskpick.trainers.heads import CosineHead, Head, head_for
from taskpick.trainers.learners.damage import check_sums, check_weights

FORMAT = 2
"""Format 1 has no check sums or prompts, knows fewer architectures, and joins a tagger's words."""
_MEMBER_FILE = "member.json"
_HEAD_FILE = "head.safetensors"
_CHUNK_ROWS = 4096
_REMEMBERED_BYTES = 256 * 2**20


class FoldModel(NamedTuple):
    body: Body
    head: Head


@dataclass(frozen=True)
class MemberSettings:
    kind: Kind
    mode: Mode
    classes: Sequence[str]
    max_length: int
    encoders: int = 1
    """More than one are fused."""
    fusion: Fusion = "concat"


class Member:
    """A trial's fold models, loaded for prediction."""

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
        """Return the mean of the fold models, in the labels' own units and unclipped."""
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
    """Load a member onto `device`: by default a GPU if there is one."""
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


def member_files(settings: MemberSettings, models: Sequence[FoldModel]) -> dict[str, bytes]:
    """Return the content of each of a member's files, by its path within the member."""
    files: dict[str, bytes] = {}
    folds = []
    for number, model in enumerate(models):
        own = _fold_files(settings, model)
        files |= {f"fold{number}/{name}": content for name, content in own.items()}
        line = _line_left_to_apply(settings, model)
        folds.append({"folder": f"fold{number}", **line, "sha256": check_sums(own)})
    first = models[0].body.parts[0]
    stored = {"format": 1 if first.format_1 else FORMAT, **asdict(settings), "prompt": first.prompt}
    return {_MEMBER_FILE: json_file({**stored, "folds": folds}), **files}


def read_member(folder: Path) -> tuple[MemberSettings, list[FoldModel]]:
    """Check a member's weights, and load its fold models onto the CPU."""
    stored = read_settings(folder / _MEMBER_FILE)
    version = stored.get("format", 1)
    if version not in (1, FORMAT):
        raise InputError(
            f"{folder} has format {version}, and this taskpick reads up to {FORMAT}. Upgrade it."
        )
    models: list[FoldModel] = []
    try:
        settings = MemberSettings(*(stored[field.name] for field in fields(MemberSettings)))
        no_rows = Examples(settings.kind, (), None, tuple(settings.classes))
        for fold in stored["folds"]:
            path = folder.absolute() / fold["folder"]
            check_weights(path, fold.get("sha256"))
            body = _read_body(path, settings, version, like=models[0].body if models else None)
            models.append(FoldModel(body, head_for(body, no_rows)))
            _added_layers(models[-1]).load_state_dict(load_file(path / _HEAD_FILE))
    except (KeyError, OSError, SafetensorError) as error:
        raise InputError(
            f"{folder} is not a whole taskpick member: {_MEMBER_FILE} or a weights file is missing "
            "or damaged. Copy the folder again."
        ) from error
    return settings, models


def _read_body(folder: Path, settings: MemberSettings, version: int, like: Body | None) -> Body:
    """Load a fold's body. Folds share their tokenizers, which `like` has loaded already."""
    parts = [
        Body(
            locate(str(folder / _part_prefix(number))),
            settings.mode,
            like.parts[number].vocabulary if like else None,
            format_1=version == 1,
        )
        for number in range(settings.encoders)
    ]
    return fuse(parts, settings.fusion)


def _part_prefix(number: int) -> str:
    return f"fused{number}/" if number else ""


def _added_layers(model: FoldModel) -> nn.Module:
    """Gather the weights that `head.safetensors` holds."""
    for_words = nn.ModuleList(part.word_summary or nn.Identity() for part in model.body.parts)
    return nn.ModuleDict({"head": model.head, "words": for_words, **model.body.added_layers()})


def _fold_files(settings: MemberSettings, model: FoldModel) -> dict[str, bytes]:
    form, output = KINDS[settings.kind], None
    for_words = form.shape == "words"
    if has_stock_classifier(model.body, for_words=for_words):
        labels = settings.classes or [settings.kind]
        output = Output(*model.head.plain_weights(), labels, is_score=form.label == "score")
    files = {_HEAD_FILE: safetensors_file(_added_layers(model).state_dict())}
    for number, part in enumerate(model.body.parts):
        own = stock_files(part, output, for_words=for_words, max_length=settings.max_length)
        files |= {_part_prefix(number) + name: content for name, content in own.items()}
    return files


def _line_left_to_apply(settings: MemberSettings, model: FoldModel) -> dict[str, Any]:
    """Give the numbers that turn a stock library's output into a score, where it needs any."""
    weight, bias = model.head.plain_weights()
    if isinstance(model.head, CosineHead):
        return {"cosine_scale": weight.item(), "cosine_offset": bias.item()}
    stock = not settings.classes and has_stock_classifier(model.body, for_words=False)
    return {"score_offset": bias.item()} if stock and model.body.architecture.decoder else {}
