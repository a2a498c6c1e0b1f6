"""Writes a predictor's transformers as ONNX graphs, each of which reads one row's sequences."""

import logging
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim

from taskpick.spaces.kinds import KINDS
from taskpick.trainers.encoders.batch import Batch
from taskpick.trainers.encoders.body import Body
from taskpick.trainers.encoders.tokens import reading_of
from taskpick.trainers.learners.frozen import describe
from taskpick.trainers.learners.interface import MemberSettings
from taskpick.trainers.learners.transformer import Transformer

Finish = Callable[[list[Tensor]], Tensor]
"""Turns each text's (passages or words, width) vectors into (points, outputs), not activated."""


class _Graph(nn.Module):
    def __init__(self, body: Body, settings: MemberSettings, finish: Finish) -> None:
        super().__init__()
        self.body, self.finish = body, finish
        self.reading = reading_of(settings.kind, settings.mode)
        self.two_texts = self.reading == "apart" and KINDS[settings.kind].shape == "pair"

    def forward(self, ids: Tensor, types: Tensor, mask: Tensor, places: Tensor) -> Tensor:
        """`places` holds each word's first cell, or else the text that each sequence is from."""
        words = places if self.reading == "words" else None
        vectors = self.body.encode([Batch(ids, types, mask.bool(), 1, words)]).flatten(0, 1)
        if not self.two_texts:
            return self.finish([vectors])
        sides = torch.stack([places == 0, places == 1]).float()
        return self.finish([*(sides @ vectors / sides.sum(1, keepdim=True)).split(1)])


def fine_tuned_finish(predictor: Transformer) -> Finish:
    head, form = predictor.head.requires_grad_(False), KINDS[predictor.settings.kind]

    def finish(found: list[Tensor]) -> Tensor:
        if form.shape == "words":
            features = found[0][:, None]
        else:
            features = torch.stack([each.amax(0) for each in found])[None]
        return nn.functional.linear(head.combine(features), *head.plain_weights())

    return finish


def frozen_finish(
    arrays: Mapping[str, Any], settings: MemberSettings, number: int
) -> Finish | None:
    """Give the share of a linear model's encoder, or `None` if none of its blocks is used."""
    weights = {
        name.removeprefix("weights/").removesuffix(f" {number}"): torch.tensor(array)
        for name, array in arrays.items()
        if name.startswith("weights/") and name.endswith(f" {number}")
    }
    head = arrays.get(f"head/{number}")

    def finish(found: list[Tensor]) -> Tensor:
        blocks = describe(found, settings, head)
        return torch.stack([blocks[name] @ own for name, own in weights.items()]).sum(0)

    return finish if weights else None


def write_graph(path: Path, body: Body, settings: MemberSettings, finish: Finish) -> None:
    graph = _Graph(body, settings, finish).eval()
    grid = {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}
    example = (*(torch.full((3, 7), value) for value in (5, 0, 1)), torch.tensor([0, 1, 1]))
    # The fast path packs rows in Python, which a graph cannot do.
    fast_layers, body.fast_layers = body.fast_layers, []
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.onnx.export(
                graph,
                example,
                input_names=["ids", "types", "mask", "places"],
                output_names=["outputs"],
                dynamic_shapes=(grid, grid, grid, {0: Dim.DYNAMIC}),
                dynamo=True,
                verbose=False,
            )
    finally:
        body.fast_layers = fast_layers
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, which name this machine's folders.
    program.save(path)
