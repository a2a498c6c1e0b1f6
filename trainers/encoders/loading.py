"""Loading a folder through transformers: quietly, in float32, and running none of its code."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoModel, AutoTokenizer
from transformers.models.auto.configuration_auto import CONFIG_MAPPING
from transformers.utils import logging

from taskpick.spaces.errors import InputError
from taskpick.trainers.encoders.files import lower_cases, read_config


@dataclass(frozen=True)
class Vocabulary:
    """A tokenizer, shared by all copies of its encoder."""

    stock: Any
    """The transformers tokenizer."""

    def __deepcopy__(self, memo: object) -> Self:
        return self

    @cached_property
    def backend(self) -> Tokenizer:
        """A copy, so that the truncation set on it never reaches the saved files."""
        return Tokenizer.from_str(self.stock.backend_tokenizer.to_str())

    @cached_property
    def files(self) -> dict[str, bytes]:
        with tempfile.TemporaryDirectory() as folder, _quiet():
            self.stock.save_pretrained(folder)
            files = {p.name: p.read_bytes() for p in Path(folder).iterdir() if p.is_file()}
        settings = json.loads(files["tokenizer_config.json"])
        local = ("name_or_path", "_file", "is_local", "local_files_only", "auto_map")
        kept = {key: value for key, value in settings.items() if not key.endswith(local)}
        return {**files, "tokenizer_config.json": json.dumps(kept, indent=2).encode()}


def load_tokenizer(folder: Path) -> Any:
    config, options = _config(folder), dict[str, Any]()
    if (folder / "vocab.txt").is_file() and not (folder / "tokenizer.json").exists():
        options["do_lower_case"] = lower_cases(folder)
    if config.model_type == "xlnet":  # Pretrained with segments, which its tokenizer leaves out.
        options["model_input_names"] = ["input_ids", "token_type_ids", "attention_mask"]
    with _loading(folder):
        tokenizer = AutoTokenizer.from_pretrained(
            folder, config=config, trust_remote_code=False, local_files_only=True, **options
        )
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise InputError(f"Encoder {folder} has no fast tokenizer. Add its tokenizer.json.")
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError(f"Encoder {folder}: its vocabulary holds no words. Copy it again.")
    return tokenizer


def load_transformer(folder: Path) -> Any:
    # A checkpoint may lack the pooler, which is then drawn at random: draw the same one each time.
    with _loading(folder), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        model, report = AutoModel.from_pretrained(
            folder,
            config=_config(folder),
            dtype=torch.float32,
            weights_only=True,
            use_kernels=False,  # By default transformers may fetch compiled layers from the hub.
            trust_remote_code=False,
            local_files_only=True,
            output_loading_info=True,
        )
    if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
        raise InputError(
            f"Encoder {folder}: its checkpoint lacks {len(missing)} weights, such as {missing[0]}. "
            "Check that the weights and config.json belong to the same model."
        )
    return model


def _config(folder: Path) -> Any:
    settings = read_config(folder)
    if settings["model_type"] not in CONFIG_MAPPING:
        raise InputError(
            f"Encoder {folder}: transformers has no architecture {settings['model_type']!r}, and "
            "taskpick runs no code that comes with a model. Choose another encoder."
        )
    # These keys can name code to fetch, or a path on the machine that saved the model.
    unsafe = ("auto_map", "implementation", "implementation_internal", "name_or_path")
    with _loading(folder):
        return AutoConfig.for_model(**{k: v for k, v in settings.items() if not k.endswith(unsafe)})


@contextmanager
def _loading(folder: Path) -> Iterator[None]:
    try:
        with _quiet():
            yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Each file format's reader has errors of its own.
        raise InputError(
            f"Encoder {folder} could not be loaded ({type(error).__name__}). Its files are "
            "damaged, do not belong together, or hold more than plain weights: copy it again."
        ) from error


@contextmanager
def _quiet() -> Iterator[None]:
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
