"""Measures what an encoder's tokenizer makes of a data set, as a rule without loading torch."""

from pathlib import Path

from tokenizers import Tokenizer
from tokenizers.implementations.bert_wordpiece import BertWordPieceTokenizer

from taskpick.spaces.examples import Examples
from taskpick.spaces.recipe import Mode
from taskpick.trainers.encoders.settings import (
    longest_input,
    lower_cases,
    read_config,
    sentence_settings,
)
from taskpick.trainers.encoders.tokens import bare_copy, reading_of, too_long


def count_truncated(
    folder: Path, examples: Examples, mode: Mode, max_length: int | None, prompt: str | None = None
) -> int:
    """Count the rows that a cut shortens. Tagging rows are read in windows, and lose nothing."""
    reading = reading_of(examples.kind, mode)
    if reading == "words" or max_length is None:
        return 0
    max_length = min(max_length, longest_input(read_config(folder)) or max_length)
    settings = sentence_settings(folder, mode)
    tokenizer = bare_copy(_light_tokenizer(folder), lower_case=settings.lower_case)
    prompt = settings.prompt if prompt is None else prompt
    return sum(too_long(tokenizer, examples.texts, reading, max_length, prompt))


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
