"""Describes rows by the vectors of an encoder that is not trained."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize

from taskpick.spaces.examples import Texts
from taskpick.spaces.kinds import KINDS
from taskpick.trainers.encoders.body import Body
from taskpick.trainers.encoders.tokens import reading_of
from taskpick.trainers.encoders.vectors import vectors_of
from taskpick.trainers.learners.interface import MemberSettings
from taskpick.trainers.learners.ridge import Block


def inputs_of(settings: MemberSettings, texts: Sequence[Texts]) -> Sequence[Texts]:
    """Give what an encoder reads of these rows. Texts that are read apart stand alone."""
    apart = reading_of(settings.kind, settings.mode) == "apart"
    return [(text,) for row in texts for text in row] if apart else texts


def frozen_blocks(
    body: Body, settings: MemberSettings, texts: Sequence[Texts], head: Block | None
) -> dict[str, Block]:
    """`head` is the (labels, width) output layer that the checkpoint was trained with, if any."""
    reading, inputs = reading_of(settings.kind, settings.mode), inputs_of(settings, texts)
    found = vectors_of(body, inputs, reading, settings.max_length, whole=settings.whole)
    return {name: block.numpy() for name, block in describe(found, settings, head).items()}


def describe(
    found: Sequence[Tensor], settings: MemberSettings, head: Block | None
) -> dict[str, Tensor]:
    """Turn each input's (passages, width) or (words, width) vectors into blocks of features."""
    reading = reading_of(settings.kind, settings.mode)
    if reading == "words":
        blocks = {"words": normalize(torch.cat([*found]))}
    elif reading == "apart" and KINDS[settings.kind].shape == "pair":
        u, v = (
            normalize(torch.stack([each.mean(0) for each in found])).unflatten(0, (-1, 2)).unbind(1)
        )
        blocks = {
            "cosine": (u * v).sum(1, keepdim=True),
            "difference": (u - v).abs(),
            "product": u * v,
            "both": torch.cat([u, v], 1),
        }
    else:
        blocks = {
            "mean": normalize(torch.stack([each.mean(0) for each in found])),
            # The mean would drown one deciding passage in a long text.
            "peaks": torch.stack([normalize(each).amax(0) for each in found]),
        }
    if head is not None:
        outputs = [each @ torch.tensor(head).T for each in found]
        rows = outputs if reading == "words" else [each.amax(0, keepdim=True) for each in outputs]
        blocks["head"] = torch.cat(rows)
    return blocks
