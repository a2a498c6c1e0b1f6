"""An encoder's folder: finding it and reading it. No torch, so the driver can import this."""

import hashlib
import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer
from tokenizers.implementations.bert_wordpiece import BertWordPieceTokenizer

from taskpick.spaces.errors import InputError
from taskpick.spaces.examples import Examples
from taskpick.spaces.recipe import Mode
from taskpick.trainers.encoders.tokens import count_longer, reading_of

_CONFIGS = ("config.json", "bert_config.json")
_VOCABULARIES = (
    "tokenizer.json",
    "vocab.txt",
    "vocab.json",
    "spiece.model",
    "spm.model",
    "sentencepiece.bpe.model",
    "tokenizer.model",
)
POOLING_FILE = "1_Pooling/config.json"
_SETTINGS = (
    "merges.txt",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    POOLING_FILE,
)
_WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_POSITIONS_FROM_TWO = ("roberta", "xlm-roberta", "camembert", "mpnet", "longformer")


def locate(name: str) -> Path:
    """The folder of an encoder. A hub id is downloaded, unless the cache has it already."""
    folder = Path(name)
    if not folder.is_dir():
        if folder.is_absolute() or name.startswith((".", "~")) or folder.is_file():
            raise InputError(f"Encoder {name}: no such folder. Give a model's folder or a hub id.")
        folder = _from_hub(name)
    if missing := _missing_part(folder):
        raise InputError(
            f"Encoder {name}: found no {missing}. Give a folder as `save_pretrained` writes it, "
            "with both the model and its tokenizer."
        )
    if read_config(folder).get("is_encoder_decoder"):
        raise InputError(f"Encoder {name} has a decoder too. Choose an encoder, such as a BERT.")
    return folder


def read_config(folder: Path) -> dict[str, Any]:
    path = next((folder / name for name in _CONFIGS if (folder / name).is_file()), None)
    if path is None:
        raise InputError(f"Encoder {folder}: found no config.json. Give a model's folder.")
    # The first BERT releases, BioBERT among them, name no model type.
    return {"model_type": "bert", **read_settings(path)}


def read_settings(path: Path) -> dict[str, Any]:
    """One of an encoder's JSON files; empty if there is no such file."""
    try:
        settings = json.loads(path.read_bytes()) if path.is_file() else {}
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON ({error}). Copy the file again.") from error
    if not isinstance(settings, dict):
        raise InputError(f"{path} should hold a JSON object. Copy the file again.")
    return settings


def longest_input(config: dict[str, Any]) -> int | None:
    """The most tokens that the encoder has positions for; `None` if there is no limit."""
    positions = int(config.get("max_position_embeddings") or config.get("n_positions") or 0)
    if positions <= 0:
        return None
    return positions - 2 if config["model_type"] in _POSITIONS_FROM_TWO else positions


def lower_cases(folder: Path) -> bool:
    """Whether a WordPiece folder is uncased. Old ones do not say, but their vocabulary shows it."""
    stated = read_settings(folder / "tokenizer_config.json").get("do_lower_case")
    if stated is not None:
        return bool(stated)
    pieces = (folder / "vocab.txt").read_text(encoding="utf-8").split()
    return not any(p.isascii() and p.isalpha() and not p.islower() for p in pieces)


def fingerprint(folder: Path) -> str:
    """Changes when any of the encoder's files does, without reading gigabytes of weights."""
    paths = sorted(path for path in [*folder.iterdir(), folder / POOLING_FILE] if path.is_file())
    stamps = [(str(p.resolve()), p.stat().st_size, p.stat().st_ctime_ns) for p in paths]
    return hashlib.sha256(repr(stamps).encode()).hexdigest()[:32]


def count_truncated(folder: Path, examples: Examples, mode: Mode, max_length: int) -> int:
    """How many rows lose tokens. Tagging rows never do, since long ones are read in windows."""
    max_length = min(max_length, longest_input(read_config(folder)) or max_length)
    reading = reading_of(examples.kind, mode)
    return count_longer(_light_tokenizer(folder), examples.texts, reading, max_length)


def _light_tokenizer(folder: Path) -> Tokenizer:
    if (folder / "tokenizer.json").is_file():
        return Tokenizer.from_file(str(folder / "tokenizer.json"))
    if (folder / "vocab.txt").is_file() and read_config(folder)["model_type"] != "mpnet":
        built = BertWordPieceTokenizer(str(folder / "vocab.txt"), lowercase=lower_cases(folder))
        return Tokenizer.from_str(built.to_str())
    # Only transformers can convert the rarer formats, and it is slow to import.
    from taskpick.trainers.encoders.loading import load_tokenizer

    converted: Tokenizer = load_tokenizer(folder).backend_tokenizer
    return converted


def _missing_part(folder: Path) -> str | None:
    parts = {"configuration": _CONFIGS, "vocabulary": _VOCABULARIES, "weights": _WEIGHTS}
    for part, names in parts.items():
        if not any((folder / name).is_file() for name in names):
            return f"{part} (looked for {', '.join(names)})"
    weights = _best_weights([path.name for path in folder.iterdir()]) or ""
    if weights.endswith(".index.json"):
        for shard in read_settings(folder / weights).get("weight_map", {}).values():
            if not (folder / shard).is_file():
                return f"{shard}, which {weights} lists"
    return None


def _best_weights(names: Collection[str]) -> str | None:
    return next((name for name in _WEIGHTS if name in names), None)


def _from_hub(name: str) -> Path:
    import huggingface_hub as hub

    try:
        cached = hub.try_to_load_from_cache(name, "config.json")
        if isinstance(cached, str) and not _missing_part(Path(cached).parent):
            return Path(cached).parent
        return _download(name)
    except Exception as error:  # The hub's client raises its HTTP library's errors as they are.
        raise InputError(
            f"Encoder {name}: it is not a folder, and the Hugging Face hub did not supply it "
            f"({type(error).__name__}). Check the name and the network, log in if the model is "
            "gated, or download it elsewhere and give its folder."
        ) from error


def _download(name: str) -> Path:
    import huggingface_hub as hub
    from huggingface_hub.utils.tqdm import disable_progress_bars

    listed = hub.list_repo_files(name)
    small = [file for file in (*_CONFIGS, *_VOCABULARIES, *_SETTINGS) if file in listed]
    with disable_progress_bars():
        # Weights come last, so that an interrupted download never looks complete.
        folder = Path(str(hub.snapshot_download(name, allow_patterns=small)))
        if weights := _best_weights(listed):
            shards = weights.removesuffix(".index.json").replace(".", "-*-of-*.")
            patterns = [weights, shards] if weights.endswith(".json") else [weights]
            hub.snapshot_download(name, allow_patterns=patterns)
    return folder
