"""Loads a folder's tokenizer, transformer and pooling, in float32, running none of its code."""

import json
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import torch
from safetensors import safe_open
from tokenizers import Tokenizer, pre_tokenizers
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel, AutoModelForTextEncoding, AutoTokenizer
from transformers.models.auto.configuration_auto import CONFIG_MAPPING
from transformers.utils import logging

from taskpick.spaces.errors import InputError
from taskpick.trainers.encoders.batch import round_up
from taskpick.trainers.encoders.files import weight_files
from taskpick.trainers.encoders.settings import (
    T5_TYPES,
    Module,
    SentenceSettings,
    lower_cases,
    read_config,
    read_settings,
)
from taskpick.trainers.encoders.tokens import bare_copy

PoolingName = Literal["first", "last", "mean"]

SIMPLE_FLAGS: dict[PoolingName, str] = {
    "first": "pooling_mode_cls_token",
    "mean": "pooling_mode_mean_tokens",
    "last": "pooling_mode_lasttoken",
}
_SIMPLE_NAMES: dict[str, PoolingName] = {"cls": "first", "mean": "mean", "lasttoken": "last"}


@dataclass(frozen=True)
class Vocabulary:
    """A tokenizer, shared by all copies of its encoder."""

    stock: Any
    """The transformers tokenizer."""
    lower_case: bool = False
    """Lower-case texts first, as some sentence-transformers models do."""

    def __deepcopy__(self, memo: object) -> Self:
        return self

    @cached_property
    def backend(self) -> Tokenizer:
        """The tokenizer for running text."""
        return bare_copy(self.stock.backend_tokenizer, lower_case=self.lower_case)

    @cached_property
    def word_backend(self) -> Tokenizer:
        """The tokenizer for split words. A byte-level one must put a space before each."""
        backend = bare_copy(self.stock.backend_tokenizer)
        if self.needs_prefix_space:
            backend.pre_tokenizer.add_prefix_space = True
        return backend

    @property
    def needs_prefix_space(self) -> bool:
        return isinstance(self.stock.backend_tokenizer.pre_tokenizer, pre_tokenizers.ByteLevel)

    @cached_property
    def files(self) -> dict[str, bytes]:
        """The tokenizer's files by name, with no path of this machine in them."""
        with tempfile.TemporaryDirectory() as folder, _quiet():
            self.stock.save_pretrained(folder)
            files = {p.name: p.read_bytes() for p in Path(folder).iterdir() if p.is_file()}
        settings = json.loads(files["tokenizer_config.json"])
        local = ("name_or_path", "_file", "is_local", "local_files_only", "auto_map")
        kept = {key: value for key, value in settings.items() if not key.endswith(local)}
        return {**files, "tokenizer_config.json": json.dumps(kept, indent=2).encode()}


def load_tokenizer(folder: Path) -> Any:
    """Load a fast tokenizer that has a pad token, and pads and cuts as training does."""
    config, options = _config(folder), dict[str, Any]()
    if (folder / "vocab.txt").is_file() and not (folder / "tokenizer.json").exists():
        options["do_lower_case"] = lower_cases(folder)
    if config.model_type == "xlnet":  # Pretrained with segments, which its tokenizer leaves out.
        options["model_input_names"] = ["input_ids", "token_type_ids", "attention_mask"]
    with loading(folder):
        tokenizer = AutoTokenizer.from_pretrained(
            folder,
            config=config,
            trust_remote_code=False,
            local_files_only=True,
            # XLNet's stock classifier reads the last cell, and its positions are relative.
            padding_side="left" if config.model_type == "xlnet" else "right",
            truncation_side="right",
            **options,
        )
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise InputError(f"Encoder {folder} has no fast tokenizer. Add its tokenizer.json.")
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError(f"Encoder {folder}: its vocabulary holds no words. Copy it again.")
    # A stock decoder classifies at the last token that is not padding, so the token that ends
    # every input is the last choice for padding with.
    closing = tokenizer("a")["input_ids"][-1]
    if tokenizer.pad_token_id in (None, closing):
        choices = [*tokenizer.all_special_ids, *tokenizer.added_tokens_decoder, 0]
        pad = next((each for each in choices if each != closing), closing)
        tokenizer.pad_token = tokenizer.convert_ids_to_tokens(pad)
    return tokenizer


def load_transformer(folder: Path) -> Any:
    """Load the transformer without any head, and of a T5 only the encoder."""
    config = _config(folder)
    loader = AutoModelForTextEncoding if config.model_type in T5_TYPES else AutoModel
    # A checkpoint may lack the pooler, which is then drawn at random: draw the same one each time.
    with loading(folder), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        model, report = loader.from_pretrained(
            folder,
            config=config,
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
    if config.model_type in T5_TYPES:
        # Two modules share the embeddings. Training would make them one, unlike in copies.
        model.set_input_embeddings(model.get_input_embeddings())
    if config.model_type == "deberta-v2" and config.relative_attention:
        for layer in model.encoder.layer:
            layer.attention.self.register_forward_pre_hook(_near_distances_only, with_kwargs=True)
    make_contiguous(model)
    return model


def _near_distances_only(attention: Any, _: object, inputs: dict[str, Tensor]) -> None:
    """Give DeBERTa only the distances that a batch has. Scoring all 512 is a third of its work."""
    table = inputs["rel_embeddings"]
    middle = span = len(table) // 2
    if table.is_cpu and not torch.compiler.is_exporting():
        span = min(round_up(int(inputs["relative_pos"].max()) + 1), middle)
    attention.pos_ebd_size, inputs["rel_embeddings"] = span, table[middle - span : middle + span]


def make_contiguous(model: nn.Module) -> None:
    """Lay every weight out row by row, as fused optimisers assume.

    Pickles that were converted from TensorFlow hold their matrices transposed in memory.
    """
    for parameter in model.parameters():
        parameter.data = parameter.data.contiguous()


def read_weights(folder: Path, layers: Collection[str]) -> dict[str, Tensor]:
    """Read the tensors of the named layers from the checkpoint, in float32. Some may be absent."""
    prefixes, found = tuple(f"{layer}." for layer in layers), dict[str, Tensor]()
    with loading(folder):
        for path in weight_files(folder):
            if path.suffix == ".bin":
                stored = torch.load(path, "cpu", weights_only=True)
                found |= {name: stored[name] for name in stored if name.startswith(prefixes)}
            else:
                with safe_open(path, "pt") as file:
                    names = [name for name in file.keys() if name.startswith(prefixes)]  # noqa: SIM118
                    found |= {name: file.get_tensor(name) for name in names}
    return {name: tensor.float().contiguous().clone() for name, tensor in found.items()}


def _config(folder: Path) -> Any:
    settings = read_config(folder)
    if settings["model_type"] not in CONFIG_MAPPING:
        raise InputError(
            f"Encoder {folder}: transformers has no architecture {settings['model_type']!r}, and "
            "taskpick runs no code that comes with a model. Choose another encoder."
        )
    # These keys can name code to fetch, or a path on the machine that saved the model.
    unsafe = ("auto_map", "implementation", "implementation_internal", "name_or_path")
    with loading(folder):
        return AutoConfig.for_model(**{k: v for k, v in settings.items() if not k.endswith(unsafe)})


@contextmanager
def loading(folder: Path) -> Iterator[None]:
    """Silence transformers, and turn whatever a reader raises into an error about `folder`."""
    try:
        with _quiet():
            yield
    except (InputError, MemoryError):
        raise
    except ImportError as error:
        advice = " ".join(str(error).split())
        raise InputError(f"Encoder {folder} needs a package that is missing: {advice}") from error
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


class Pooler(nn.Module):
    """Runs sentence-transformers' own modules: its pooling, then any layers on the vector."""

    def __init__(
        self, folder: Path, settings: SentenceSettings, width: int, prompt_tokens: int
    ) -> None:
        """`prompt_tokens` counts the tokens before the text, which some poolings leave out."""
        # Imported here because it takes seconds, and most models need only a simple pooling.
        from sentence_transformers.sentence_transformer import modules

        super().__init__()
        with loading(folder):
            self.steps = nn.ModuleList(
                getattr(modules, step.type).load(
                    str(folder), subfolder=step.path, local_files_only=True
                )
                for step in _steps(settings)
            )
        make_contiguous(self.float())
        self.prompt_tokens, self.dimensions = prompt_tokens, settings.dimensions
        pooling: Any = self.steps[0]
        if pooling.embedding_dimension != width:
            raise InputError(
                f"Encoder {folder}: its pooling expects {pooling.embedding_dimension} numbers a "
                f"token, and its transformer gives {width}. Copy the model again."
            )
        sized: list[Any] = [s for s in self.steps if hasattr(s, "get_embedding_dimension")]
        whole: int = sized[-1].get_embedding_dimension()
        self.width = min(whole, self.dimensions or whole)

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        """(texts, tokens, transformer's width), (texts, tokens) -> (texts, `width`)."""
        features = {
            "token_embeddings": states.float(),
            "attention_mask": mask.long(),
            "prompt_length": self.prompt_tokens,
        }
        for step in self.steps:
            features = step(features)
        vectors: Any = features["sentence_embedding"]
        cut: Tensor = vectors[:, : self.width]
        return cut

    def saved_steps(self) -> Iterator[tuple[str, dict[str, bytes]]]:
        """Yield each step's class name and its files, as sentence-transformers saves them."""
        step: Any
        for step in self.steps:
            with tempfile.TemporaryDirectory() as folder:
                step.save(folder)
                yield type(step).__name__, {p.name: p.read_bytes() for p in Path(folder).iterdir()}


def simple_pooling(
    folder: Path, settings: SentenceSettings, prompt: str, default: PoolingName
) -> PoolingName | None:
    """Name the pooling if the network can do it alone, or return `None` if it needs a `Pooler`."""
    steps = _steps(settings)
    if not steps:
        return default
    stored = read_settings(folder / steps[0].path / "config.json")
    if len(steps) > 1 or settings.dimensions or (prompt and not stored.get("include_prompt", True)):
        return None
    if "pooling_mode" in stored:
        return _SIMPLE_NAMES.get(str(stored["pooling_mode"]))
    flags = [key for key, on in stored.items() if key.startswith("pooling_mode_") and on]
    return next((name for name, flag in SIMPLE_FLAGS.items() if flags == [flag]), None)


def _steps(settings: SentenceSettings) -> Sequence[Module]:
    """Leave out a final `Normalize`: a cosine ignores it, and a linear head learns faster so."""
    steps = settings.modules
    return steps[:-1] if steps and steps[-1].type == "Normalize" else steps
