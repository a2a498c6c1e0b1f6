"""Writes the chosen ensemble as the run's model."""

from collections.abc import Mapping, Sequence

from taskpick.search.ensembling.pool import Design, Pool
from taskpick.search.store.findings import EnsembleResult
from taskpick.search.store.folder import RunFolder
from taskpick.search.store.study import TrialRecord
from taskpick.spaces.preprocess import PreprocessName
from taskpick.spaces.search_data import SearchData
from taskpick.spaces.spec.model import Spec
from taskpick.trainers.export.manifest import Manifest, MemberEntry
from taskpick.trainers.export.writing import write_model
from taskpick.trainers.statistics.intervals import error_bound

_NO_CREDIT = "Brought by the user: check its terms."
_MERGED = (
    "Each member's fold models were merged by averaging their weights. The validation figures "
    "are those of the fold models before merging."
)


def ship(
    spec: Spec,
    data: SearchData,
    records: Sequence[TrialRecord],
    folder: RunFolder,
    result: EnsembleResult,
    *,
    credits: Mapping[str, str],
    text_columns: Sequence[str],
    preprocess: PreprocessName | None,
) -> None:
    """Write `folder.model`. `credits` maps a source's name to its licence and credit line."""
    chosen, single = result.chosen, result.best_single
    by_number = {record.number: record for record in records}
    members = [by_number[trial] for trial in chosen.trials]
    stored = {trial: folder.load_predictions(trial) for trial in chosen.trials}
    pool = Pool(spec.ensemble, data, stored, spec.search.seed)
    design = Design(tuple(chosen.trials), tuple(chosen.features), chosen.combiner)
    sources = [source for member in members for source in member.recipe.sources]
    notes = [_MERGED] if chosen.merged else []
    if chosen != single:
        notes.append(
            f"The best trial alone scores {single.validation:.4f} "
            f"with {single.transformers} transformer(s)."
        )
    manifest = Manifest(
        kind=data.train.kind,
        classes=data.train.classes,
        text_columns=tuple(text_columns),
        preprocess=preprocess,
        trained_on=data.train.fingerprint,
        metric=data.metric,
        validation=chosen.validation,
        transformers=chosen.transformers,
        credits={source: credits.get(source) or _NO_CREDIT for source in sources},
        notes=notes,
        members=[*map(_member_entry, chosen.members, members)],
        features=chosen.features,
        combiner=chosen.combiner,
        blend=pool.fit(design),
        decoding=data.train.decoding,
        error_bound=error_bound(data.scored, pool.cross_validate(design)),
    )
    write_model(
        folder.model,
        manifest,
        [folder.weights(trial) for trial in chosen.trials],
        {name: pool.group(name) for name in chosen.features},
        merged=chosen.merged,
    )


def _member_entry(name: str, record: TrialRecord) -> MemberEntry:
    recipe = record.recipe.model_dump(mode="json", exclude_none=True) | {"seed": record.seed}
    if used := record.provenance:
        settings = {name: value for name, value in used.settings.items() if value is not None}
        recipe |= {"training": settings, "revisions": used.revisions}
    return MemberEntry(
        name=name, folder=f"members/{record.number}", recipe=recipe, validation=record.score
    )
