"""Small encoders with random weights, in each architecture's own layout."""

import json
import string
from functools import cache

import pytest
import torch
import transformers as hf
from tokenizers.pre_tokenizers import ByteLevel

SIZES = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 2}
BERT_SIZES = {**SIZES, "intermediate_size": 24, "max_position_embeddings": 130}
PIECES = [*string.ascii_lowercase, *(f"##{c}" for c in string.ascii_lowercase), "dose", "Dose"]
BERT_SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
ROBERTA_SPECIALS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]


def numbered(tokens):
    return {token: number for number, token in enumerate(tokens)}


def word_pieces(tokenizer_class, specials=BERT_SPECIALS):
    return tokenizer_class(vocab=numbered([*specials, *PIECES]))


def byte_pairs():
    vocab = numbered([*ROBERTA_SPECIALS, *sorted(ByteLevel.alphabet())])
    return hf.RobertaTokenizer(vocab=vocab, merges=[])


def unigrams():
    specials = ["<unk>", "<s>", "</s>", "<cls>", "<sep>", "<pad>", "<mask>", "<eod>", "<eop>"]
    letters = [start + letter for start in ("", "▁") for letter in string.ascii_lowercase]
    return hf.XLNetTokenizer(vocab=[(piece, -1.0) for piece in [*specials, "▁", *letters]])


ARCHITECTURES = {
    "bert": (lambda: word_pieces(hf.BertTokenizer), BERT_SIZES),
    "roberta": (byte_pairs, {**BERT_SIZES, "type_vocab_size": 1}),
    "xlm-roberta": (byte_pairs, {**BERT_SIZES, "type_vocab_size": 1}),
    "distilbert": (lambda: word_pieces(hf.DistilBertTokenizer), {**SIZES, "hidden_dim": 24}),
    "mpnet": (lambda: word_pieces(hf.MPNetTokenizer, [*ROBERTA_SPECIALS, "[UNK]"]), BERT_SIZES),
    "xlnet": (unigrams, {"d_model": 16, "n_head": 2, "d_head": 8, "n_layer": 2, "d_inner": 24}),
    "electra": (lambda: word_pieces(hf.BertTokenizer), {**BERT_SIZES, "embedding_size": 8}),
}


@pytest.fixture(scope="session")
def random_encoder(tmp_path_factory):
    @cache
    def build(model_type):
        make_tokenizer, sizes = ARCHITECTURES[model_type]
        tokenizer, folder = make_tokenizer(), tmp_path_factory.mktemp(model_type)
        config = hf.AutoConfig.for_model(model_type, vocab_size=len(tokenizer), **sizes)
        model = hf.AutoModel.from_config(config)
        torch.manual_seed(0)
        # Large weights and biases, so that a slip anywhere shows in the output.
        for name, parameter in model.named_parameters():
            is_gain = "norm.weight" in name.lower()
            torch.nn.init.normal_(parameter, mean=float(is_gain), std=0.3)
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        return folder

    return build


@pytest.fixture
def old_bert(tmp_path):
    """BioBERT's layout: no model type, a bare cased vocabulary, and pickled pretraining weights."""
    settings = {**BERT_SIZES, "vocab_size": len(BERT_SPECIALS + PIECES)}
    (tmp_path / "config.json").write_text(json.dumps(settings))
    (tmp_path / "vocab.txt").write_text("\n".join(BERT_SPECIALS + PIECES))
    weights = hf.BertForPreTraining(hf.BertConfig(**settings)).half().state_dict()
    torch.save(weights, tmp_path / "pytorch_model.bin")
    return tmp_path


@pytest.fixture(scope="session")
def pairs():
    return [
        ("one dose", "a dose a day"),
        ("take it with food or with milk at night", "on an empty stomach"),
        ("x", ""),
        ("no <pad> or [PAD] here", "dose"),
        ("rest", "stay in bed for a week and then walk a little more on each of the next days"),
    ]
