"""The fast path is held to the stock model, and the plain path to unbatched calls of it."""

import copy
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoConfig, AutoModel

from taskpick.trainers.encoders.batch import collate_padded, pack
from taskpick.trainers.encoders.body import Body
from taskpick.trainers.encoders.network import drop, infer
from taskpick.trainers.hardware import devices

FAST = ["bert", "roberta", "xlm-roberta", "distilbert", "mpnet"]
USES = [("cross", "together"), ("bi", "apart"), ("cross", "words")]


def texts_for(reading, pairs):
    return [tuple(first.split()) for first, _ in pairs] if reading == "words" else pairs


def gradients(body, rows):
    features = body(rows)
    direction = torch.randn(features.shape, generator=torch.Generator().manual_seed(0))
    (features * direction).sum().backward()
    found = {
        n: torch.zeros_like(p) if p.grad is None else p.grad for n, p in body.named_parameters()
    }
    return {"features": features.detach(), **found}


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize(("mode", "reading"), USES)
@pytest.mark.parametrize("model_type", FAST)
def test_outputs_and_gradients_are_the_stock_models(
    random_encoder, pairs, model_type, mode, reading, padded
):
    fast = Body(random_encoder(model_type), mode)
    stock = copy.deepcopy(fast)
    stock.fast_layers = []
    rows = fast.tokenize(texts_for(reading, pairs), reading, 100)
    if padded:  # As on a GPU.
        fast.collate = lambda rows: [collate_padded(rows, fast.pad_id, fast.device)]
    assert len(fast.fast_layers) == 2
    torch.testing.assert_close(gradients(fast, rows), gradients(stock, rows), atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize("mode", ["cross", "bi"])
@pytest.mark.parametrize("model_type", FAST)
def test_half_precision_gradients_point_the_same_way(random_encoder, pairs, model_type, mode):
    found = []
    for precision in (None, torch.bfloat16):
        body = Body(random_encoder(model_type), mode)
        with devices.computing_in(precision, body.device):
            each = gradients(body, body.tokenize(pairs, "together", 100))
        found.append(torch.cat([part.flatten().float() for part in each.values()]))
    assert torch.cosine_similarity(*found, dim=0) > 0.99 and not torch.equal(*found)


@pytest.mark.parametrize("rows", [1, 64, 1024])
def test_fast_products_are_not_rounded_and_leave_no_trace(rows):
    torch.manual_seed(0)
    states, weight = torch.randn(rows, 768), torch.randn(768, 768)
    before = states @ weight
    with devices.fast_products():
        found = [torch.nn.functional.linear(states, weight.T), (states[None] @ weight[None])[0]]
    # Rounding to bfloat16 would be off by about 0.1.
    torch.testing.assert_close(found, [before, before], atol=1e-3, rtol=0)
    assert torch.equal(states @ weight, before)
    assert torch.get_float32_matmul_precision() == "highest"


@pytest.mark.parametrize("buckets", [-1, 8, 64])
def test_deberta_gives_the_same_without_the_distances_that_a_batch_lacks(
    random_encoder, tmp_path, buckets
):
    shutil.copytree(random_encoder("deberta-v2"), tmp_path, dirs_exist_ok=True)
    torch.manual_seed(0)
    config = AutoConfig.from_pretrained(tmp_path, position_buckets=buckets, initializer_range=0.5)
    stock = AutoModel.from_config(config).eval()
    stock.save_pretrained(tmp_path)
    ours = Body(tmp_path, "cross").transformer.eval()
    for length in (1, 8, 9, 50, 130, 16, 17):
        ids = torch.randint(4, 40, (2, length))
        torch.testing.assert_close(ours(ids)[0], stock(ids)[0], atol=1e-4, rtol=1e-4)


@given(st.lists(st.integers(1, 140), min_size=1, max_size=40))
def test_packed_sequences_stay_within_a_block_and_never_overlap(lengths):
    blocks = pack(lengths)
    spans = [range(start, start + n) for start, n in zip(blocks.starts, lengths, strict=True)]
    assert all(span[0] // blocks.size == span[-1] // blocks.size for span in spans)
    assert len({cell for span in spans for cell in span if cell < blocks.cells}) == sum(lengths)
    assert blocks.cells % blocks.size == 0
    assert blocks.cells < 2 * sum(lengths) + blocks.size


@pytest.mark.parametrize("model_type", ["xlnet", "electra"])
def test_the_plain_path_is_not_changed_by_padding(random_encoder, pairs, model_type):
    body = Body(random_encoder(model_type), "bi")
    tokenizer = body.vocabulary.stock
    alone = [
        body.transformer(**tokenizer(text, return_tensors="pt"))[0].mean(1) for text, _ in pairs
    ]
    together = infer(body, body.tokenize(pairs, "apart", 100))[:, 0]
    assert not body.fast_layers
    torch.testing.assert_close(together, torch.cat(alone), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("model_type", ["bert", "distilbert", "mpnet"])
def test_dropout_acts_where_the_stock_models_does(random_encoder, pairs, model_type):
    """Each dropout layer alone must add as much noise on the fast path as on the stock one."""
    body = Body(random_encoder(model_type), "cross")
    rows = body.tokenize(pairs[:1], "together", 100) * 300
    layers = [m for m in body.transformer.modules() if isinstance(m, torch.nn.Dropout)]
    fast_layers = body.fast_layers
    torch.manual_seed(0)
    body.transformer.train()
    for chosen in layers:
        for layer in layers:
            layer.p = 0.2 * (layer is chosen)
        noise = []
        for body.fast_layers in (fast_layers, []):
            with torch.no_grad():
                noise.append(float(body(rows).std(0).mean()))
        assert noise[0] == pytest.approx(noise[1], rel=0.2)


def test_masks_keep_the_mean_and_differ_from_call_to_call():
    torch.manual_seed(0)
    first, second = (drop(torch.ones(200, 500), 0.1) for _ in range(2))
    assert float((first == 0).float().mean()) == pytest.approx(0.1, abs=0.005)
    assert float(first.mean()) == pytest.approx(1, abs=0.005)
    assert abs(np.corrcoef(first.flatten(), second.flatten())[0, 1]) < 0.02


@pytest.mark.parametrize("model_type", ["bert", "mpnet", "electra"])
def test_checkpointing_keeps_the_gradients_and_saves_less(random_encoder, pairs, model_type):
    found, saved = [], []
    for checkpointing in (False, True):
        body = Body(random_encoder(model_type), "bi").train()
        body.set_checkpointing(checkpointing)
        saved.append([])
        torch.manual_seed(0)
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t: saved[-1].append(t) or t, lambda t: t
        ):
            found.append(gradients(body, body.tokenize(pairs, "apart", 100)))
    torch.testing.assert_close(*found)
    assert len(saved[1]) < len(saved[0]) / 2


def test_inference_keeps_the_order_and_splits_a_batch_that_does_not_fit(random_encoder, pairs):
    body = Body(random_encoder("bert"), "cross")
    rows = body.tokenize(texts_for("words", pairs), "words", 100)
    expected = body(rows)

    def small_card(_, arguments):
        if len(arguments[0]) > 1:
            raise torch.OutOfMemoryError

    body.register_forward_pre_hook(small_card)
    torch.testing.assert_close(infer(body, rows), expected, atol=1e-4, rtol=1e-4)
