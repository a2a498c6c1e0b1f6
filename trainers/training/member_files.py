"""A member as files: `member.json`, and for each fold a folder that other libraries can load."""

import copy
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from taskpick.spaces.errors import InputError
from taskpick.spaces.kinds import KINDS, Kind
from taskpick.spaces.recipe import Fusion, Mode
from taskpick.trainers.encoders.body import Body
from taskpick.trainers.encoders.files import POOLING_FILE, locate, read_settings
from taskpick.trainers.encoders.fusion import fuse
from taskpick.trainers.kinds.head import Head
from taskpick.trainers.kinds.heads import new_head
from taskpick.trainers.kinds.similarity import CosineHead

FORMAT = 1
_MEMBER_FILE = "member.json"
_HEAD_FILE = "head.safetensors"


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


def member_files(settings: MemberSettings, models: Sequence[FoldModel]) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    folds = []
    for number, model in enumerate(models):
        fold: dict[str, Any] = {"folder": f"fold{number}"}
        if isinstance(model.head, CosineHead):
            scale, offset = (part.item() for part in model.head.plain_weights())
            fold |= {"cosine_scale": scale, "cosine_offset": offset}
        files |= {f"fold{number}/{k}": v for k, v in _fold_files(settings, model).items()}
        folds.append(fold)
    return {_MEMBER_FILE: _json({"format": FORMAT, **asdict(settings), "folds": folds}), **files}


def read_member(folder: Path) -> tuple[MemberSettings, list[FoldModel]]:
    stored = read_settings(folder / _MEMBER_FILE)
    if stored.get("format", FORMAT) != FORMAT:
        raise InputError(
            f"{folder} has format {stored['format']}, and this taskpick reads {FORMAT}. Upgrade it."
        )
    models: list[FoldModel] = []
    try:
        settings = MemberSettings(*(stored[field.name] for field in fields(MemberSettings)))
        for fold in stored["folds"]:
            path = folder.absolute() / fold["folder"]
            body = _read_body(path, settings, like=models[0].body if models else None)
            head = new_head(settings.kind, settings.mode, body.width, len(settings.classes))
            models.append(FoldModel(body, head))
            _added_layers(models[-1]).load_state_dict(load_file(path / _HEAD_FILE))
    except (KeyError, OSError, SafetensorError) as error:
        raise InputError(
            f"{folder} is not a whole taskpick member: {_MEMBER_FILE} or a {_HEAD_FILE} is missing "
            "or damaged. Copy the folder again."
        ) from error
    return settings, models


def _read_body(folder: Path, settings: MemberSettings, like: Body | None) -> Body:
    """Folds share their tokenizers, which `like` has loaded already."""
    parts = [
        Body(
            locate(str(folder / _part_prefix(number))),
            settings.mode,
            like.parts[number].vocabulary if like else None,
        )
        for number in range(settings.encoders)
    ]
    return fuse(parts, settings.fusion)


def _part_prefix(number: int) -> str:
    return f"fused{number}/" if number else ""


def _added_layers(model: FoldModel) -> nn.Module:
    return nn.ModuleDict({"head": model.head, **model.body.added_layers()})


def _fold_files(settings: MemberSettings, model: FoldModel) -> dict[str, bytes]:
    files = {
        _part_prefix(number) + name: content
        for number, part in enumerate(model.body.parts)
        for name, content in _transformer_files(settings, FoldModel(part, model.head)).items()
    }
    return {**files, _HEAD_FILE: _safetensors(_added_layers(model).state_dict())}


def _transformer_files(settings: MemberSettings, model: FoldModel) -> dict[str, bytes]:
    body = model.body
    config, weights = copy.deepcopy(body.transformer.config), body.transformer.state_dict()
    config.architectures = [type(body.transformer).__name__]
    if settings.mode == "cross" and settings.encoders == 1 and body.architecture.classifier:
        weights = _as_stock_classifier(settings, model, config)
    tokenizer = json.loads(body.vocabulary.files["tokenizer_config.json"])
    return {
        **body.vocabulary.files,
        "tokenizer_config.json": _json({**tokenizer, "model_max_length": settings.max_length}),
        "config.json": config.to_json_string().encode(),
        "model.safetensors": _safetensors(weights),
        **(_sentence_transformer_files(settings, body) if settings.mode == "bi" else {}),
    }


def _as_stock_classifier(
    settings: MemberSettings, model: FoldModel, config: Any
) -> dict[str, Tensor]:
    """The weights under the names of transformers' own classifier, which `config` is set to."""
    body, prefix = model.body, model.body.transformer.base_model_prefix
    state = body.transformer.state_dict()
    weights = {f"{prefix}.{k}": v for k, v in state.items() if not k.startswith("pooler.")}
    if KINDS[settings.kind].shape == "words" or body.summary is None:
        task, output = "ForTokenClassification", "classifier"
    else:
        task, output = "ForSequenceClassification", str(body.architecture.classifier)
        weights |= body.summary.state_dict(prefix=f"{body.architecture.summary}.")
        config.problem_type = "single_label_classification" if settings.classes else "regression"
    weights[f"{output}.weight"], weights[f"{output}.bias"] = model.head.plain_weights()
    config.architectures = [config.architectures[0].removesuffix("Model") + task]
    config.id2label = dict(enumerate(settings.classes or [settings.kind]))
    config.label2id = {name: number for number, name in config.id2label.items()}
    if not settings.classes:
        # Otherwise sentence-transformers' CrossEncoder puts the score through a sigmoid.
        config.sentence_transformers = {"activation_fn": "torch.nn.modules.linear.Identity"}
    return weights


def _sentence_transformer_files(settings: MemberSettings, body: Body) -> dict[str, bytes]:
    parts = (("", "Transformer"), ("1_Pooling", "Pooling"))
    modules = [
        {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{name}"}
        for i, (path, name) in enumerate(parts)
    ]
    pooling = {
        "word_embedding_dimension": body.width,
        "pooling_mode_cls_token": body.pooling == "first",
        "pooling_mode_mean_tokens": body.pooling == "mean",
        "pooling_mode_lasttoken": body.pooling == "last",
    }
    return {
        "modules.json": _json(modules),
        POOLING_FILE: _json(pooling),
        "sentence_bert_config.json": _json({"max_seq_length": settings.max_length}),
    }


def _json(value: object) -> bytes:
    return json.dumps(value, indent=2).encode()


def _safetensors(weights: dict[str, Tensor]) -> bytes:
    seen, apart = set(), {}
    for name, tensor in weights.items():
        # safetensors refuses tensors that share memory.
        storage = tensor.untyped_storage().data_ptr()
        whole = tensor.nbytes == tensor.untyped_storage().nbytes() and storage not in seen
        apart[name] = tensor.detach().to("cpu", copy=not whole).contiguous()
        seen.add(storage)
    return save(apart, {"format": "pt"})
