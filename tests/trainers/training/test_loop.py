import copy

import numpy as np
import pytest
import torch

from taskpick.trainers.encoders import devices
from taskpick.trainers.member import load_member
from taskpick.trainers.training import stepper
from taskpick.trainers.training.loop import Log, train
from taskpick.trainers.training.schedule import rate_factors, target_schedule
from taskpick.trainers.training.setup import Setup
from taskpick.trainers.training.updates import head_rate

KINDS = ("similarity", "pair_class", "text_class", "tagging")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture
def start(recipe, search_data):
    def make(kind="tagging", mode="cross", device="cpu", **settings):
        settings.setdefault("half_precision", device != "cpu")
        setup = Setup.of(recipe(mode, **settings), search_data(kind), device, {})
        body = setup.copy_of(setup.pretrained)
        return body, setup.target_task(body, range(48)), setup.training

    return make


def fit(body, task, training):
    log, schedule = Log(), target_schedule("t", 48, training, 0)
    train(body, {"t": task}, schedule, training, rate=1e-3, seed=0, log=log)
    return [loss for _, loss in log.losses["t"]]


@pytest.mark.parametrize(
    ("optimizer", "decay", "update"),
    [("adamw", 0.1, "CpuAdam"), ("adamw", 0.1, "FlatUpdate"), ("adamax", 0, "FlatUpdate")],
)
def test_the_loop_learns_what_a_textbook_loop_on_the_stock_model_does(
    start, monkeypatch, optimizer, decay, update
):
    monkeypatch.setattr(stepper, "CpuAdam", getattr(stepper, update))
    body, task, training = start(optimizer=optimizer, dropout=0, weight_decay=decay, clip=0.5)
    stock, head = copy.deepcopy((body, task.head))
    stock.fast_layers = []
    fit(body, task, training)

    groups = [
        {"params": [p for p in stock.parameters() if p.ndim > 1], "weight_decay": decay},
        {"params": [p for p in stock.parameters() if p.ndim == 1]},
        {"params": head.parameters(), "lr": head_rate(head, 1e-3)},
    ]
    textbook = {"adamw": torch.optim.AdamW, "adamax": torch.optim.Adamax}[optimizer]
    updater, factors = textbook(groups, lr=1e-3, weight_decay=0), [*rate_factors(3, 0.1), 0]
    scheduler = torch.optim.lr_scheduler.LambdaLR(updater, factors.__getitem__)
    for _, rows in target_schedule("t", 48, training, 0):
        targets = torch.from_numpy(np.concatenate([task.targets[i] for i in rows]))
        updater.zero_grad()
        (head.loss(stock([task.rows[i] for i in rows]), targets) / len(targets)).backward()
        torch.nn.utils.clip_grad_norm_([*stock.parameters(), *head.parameters()], 0.5)
        updater.step()
        scheduler.step()
    embeddings = (each.transformer.get_input_embeddings().weight for each in (body, stock))
    torch.testing.assert_close(*embeddings, atol=2e-5, rtol=1e-5)
    torch.testing.assert_close(
        task.head(body(task.rows)), head(stock(task.rows)), atol=1e-3, rtol=0
    )


def test_micro_batches_add_up_to_the_batch(start):
    whole, parts = (fit(*start(dropout=0, micro_batch_size=size)) for size in (None, 5))
    assert parts == pytest.approx(whole, rel=1e-4)


@pytest.mark.parametrize(("fits", "checkpointing"), [(5, False), (0, True)])
def test_running_out_of_memory_shrinks_the_micro_batch_not_the_batch(start, fits, checkpointing):
    def small_card(body, arguments, features):
        def refuse(_):
            raise torch.OutOfMemoryError

        if len(arguments[0]) > fits and not body.checkpointing:
            features.register_hook(refuse)  # In the backward pass, after the head's gradient.

    body, task, training = start(dropout=0)
    body.register_forward_hook(small_card)
    assert fit(body, task, training) == pytest.approx(fit(*start(dropout=0)), rel=1e-4)
    assert body.checkpointing == checkpointing


def test_a_row_that_can_never_fit_raises(start):
    def no_card(*_):
        raise torch.OutOfMemoryError

    body, task, training = start()
    body.register_forward_hook(no_card)
    with pytest.raises(torch.OutOfMemoryError):
        fit(body, task, training)


@pytest.mark.parametrize("precision", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("mode", ["cross", "bi"])
def test_half_precision_follows_full_precision(start, monkeypatch, mode, precision):
    full = fit(*start("pair_class", mode, dropout=0))
    monkeypatch.setattr(stepper, "half_precision", lambda _: precision)
    body, task, training = start("pair_class", mode, dropout=0, half_precision=True)
    half = fit(body, task, training)
    assert half == pytest.approx(full, rel=0.05)
    assert half != full
    assert {parameter.dtype for parameter in body.parameters()} == {torch.float32}


def test_steps_too_small_for_half_precision_still_add_up(start, monkeypatch):
    monkeypatch.setattr(stepper, "half_precision", lambda _: torch.bfloat16)
    moves = []
    for half in (False, True):
        body, task, training = start("similarity", "bi", dropout=0, half_precision=half)
        weight = body.fast_layers[0].widen.weight
        before, schedule = weight.detach().clone(), target_schedule("t", 48, training, 0)
        task.calibrate(body)
        train(body, {"t": task}, schedule, training, rate=1e-6, seed=0, log=Log())
        moves.append((weight.detach() - before).flatten())
    assert torch.cosine_similarity(*moves, dim=0) > 0.95
    assert float(moves[1].norm() / moves[0].norm()) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(("capability", "expected"), [(7, torch.float16), (8, torch.bfloat16)])
def test_precision_follows_the_card(monkeypatch, capability, expected):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (capability, 0))
    assert devices.half_precision(torch.device("cuda")) == expected


@pytest.mark.parametrize(("native", "expected"), [(False, None), (True, torch.bfloat16)])
def test_a_cpu_uses_half_precision_only_if_it_has_it(monkeypatch, native, expected):
    monkeypatch.setattr(devices, "_HAS_BFLOAT16", native)
    assert devices.half_precision(torch.device("cpu")) == expected


@pytest.mark.parametrize("mode", ["cross", "bi"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_step_neither_assumes_the_cpu_nor_reads_from_the_device(start, kind, mode):
    """Meta tensors hold no values, so reading one, or mixing one with a CPU tensor, raises."""
    body, task, training = start(kind, mode, "meta")
    with body.training_on(task.rows, 1.0):
        loss = stepper.Stepper(body.train(), [task.head], training, 1e-3).step(
            task, np.arange(4), 1
        )
    assert loss.is_meta


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize("mode", ["cross", "bi"])
def test_a_gpu_step_never_waits_for_the_device(start, mode):
    body, task, training = start("similarity", mode, "cuda")
    with body.training_on(task.rows, 1.0):
        runner = stepper.Stepper(body.train(), [task.head], training, 1e-3)
        runner.step(task, np.arange(16), 1)
        torch.cuda.set_sync_debug_mode("error")
        try:
            loss = runner.step(task, np.arange(16), 1)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize("kind", KINDS)
def test_a_gpu_trial_learns_and_predicts_alike_on_a_cpu(trial, recipe, search_data, saved, kind):
    data, chosen = search_data(kind, rows=96), recipe(sources=KINDS, epochs=6, learning_rate=1e-3)
    outcome = trial(chosen, data, keep_above=0, device="cuda")
    assert outcome.score > 0.9
    on_each = (load_member(saved(outcome), d).predict(data.train.texts) for d in ("cuda", "cpu"))
    np.testing.assert_allclose(*on_each, rtol=1e-3, atol=1e-3)
