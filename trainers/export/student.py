"""Trains one encoder to imitate a shipped ensemble."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.neighbors import NearestNeighbors

from taskpick.spaces.errors import RunError
from taskpick.spaces.examples import Examples, Texts
from taskpick.spaces.recipe import Mode, Recipe
from taskpick.spaces.search_data import Fold, SearchData
from taskpick.trainers.ensembles.blend import Blend
from taskpick.trainers.ensembles.regressors import Linear
from taskpick.trainers.export.manifest import MemberEntry
from taskpick.trainers.export.model import Model
from taskpick.trainers.export.writing import write_model
from taskpick.trainers.labels.table import decode
from taskpick.trainers.learners.outcome import TrialRequest
from taskpick.trainers.learners.trial import run_trial

_MOST_NEW_PAIRS = 2000
_CHECKED_ROWS = 200
"""A trial scores some rows, to notice when its training has collapsed."""


def new_pairs(pairs: Sequence[Texts], seed: int) -> list[Texts]:
    """Pair each text with the partners of its nearest neighbours, and with a random text.

    Random pairs alone are nearly all unrelated, and would teach only the bottom of the scale.
    """
    generator = np.random.default_rng(seed)
    texts = [text for pair in pairs for text in pair]
    vectors = TfidfVectorizer(analyzer="char", ngram_range=(1, 3)).fit_transform(texts)
    finder = NearestNeighbors(n_neighbors=min(3, len(texts)), metric="cosine").fit(vectors)
    chosen = generator.permutation(len(texts))[:_MOST_NEW_PAIRS]
    made: dict[Texts, None] = {}
    for this, near in zip(chosen, finder.kneighbors(vectors[chosen])[1], strict=True):
        # Texts lie in pairs, so `^ 1` gives a text's partner.
        for other in (*near[1:] ^ 1, generator.integers(len(texts))):
            if texts[this] != texts[other]:
                made[(texts[other], texts[this]) if this % 2 else (texts[this], texts[other])] = (
                    None
                )
    known = set(pairs)
    return [pair for pair in made if pair not in known][:_MOST_NEW_PAIRS]


def train_student(
    teacher: Model,
    texts: Sequence[Texts],
    out: Path,
    *,
    encoder: str | None,
    mode: Mode | None,
    seed: int,
) -> None:
    """Write a model of one transformer that has learned `teacher`'s labels for `texts`."""
    manifest = teacher.manifest
    start, member = _smallest_member(teacher)
    recipe = Recipe(
        encoder=encoder or member.recipe["encoder"],
        mode=mode or member.recipe["mode"],
        training={"max_length": member.recipe["training"]["max_length"]},
        # Not `revision` or `lora`: the student starts from the member's folder, and trains whole.
        prompt=None if encoder else member.recipe.get("prompt"),
    )
    unlabelled = teacher.rows(texts)
    labels = decode(unlabelled, teacher.predict_raw(texts))
    lessons = Examples(manifest.kind, texts, labels, manifest.classes)
    checked = lessons.take(range(0, len(lessons), 1 + len(lessons) // _CHECKED_ROWS))
    fold = Fold(tuple(range(len(lessons))), tuple(range(len(checked))))
    outcome = run_trial(
        TrialRequest(recipe, seed),
        SearchData(lessons, checked, (fold,), {}, manifest.metric),
        device=teacher.device,
        locations={} if encoder else {recipe.encoder: str(start)},
    )
    if outcome.member_files is None:
        raise RunError(f"the student could not be trained: {outcome.reason}")

    described = recipe.model_dump(mode="json", exclude_none=True) | {"seed": seed}
    unchanged = [Linear(weights=[1.0], bias=0.0)] * len(manifest.blend.regressors)
    origin = "its pretrained weights" if encoder else f"a fold model of {member.name}"
    student = {
        "members": [MemberEntry(name="student", folder="members/student", recipe=described)],
        "features": [],
        "combiner": "mean",
        "blend": Blend(regressors=unchanged, label_range=manifest.blend.label_range),
        "transformers": 1,
        "validation": None,
        "error_bound": None,
        "standing": None,
        "notes": [
            f"Distilled on {len(lessons)} rows labelled by an ensemble of {manifest.transformers} "
            f"transformer(s), starting from {origin}. The sources below are the ensemble's."
        ],
    }
    with tempfile.TemporaryDirectory() as weights:
        for name, content in outcome.member_files.items():
            Path(weights, name).parent.mkdir(parents=True, exist_ok=True)
            Path(weights, name).write_bytes(content)
        write_model(out, manifest.model_copy(update=student), [Path(weights)], {})


def _smallest_member(teacher: Model) -> tuple[Path, MemberEntry]:
    """Find the smallest member, the best of equals, and the folder of its first fold model."""
    files = [
        (min((teacher.folder / member.folder).glob("*/model.safetensors")), member)
        for member in teacher.manifest.members
    ]
    weights, member = min(files, key=lambda each: each[0].stat().st_size)
    return weights.parent, member
