"""The ensemble stage: from trial records to a choice of what to ship."""

from collections.abc import Mapping, Sequence

from taskpick.search.ensembling.choice import Judge
from taskpick.search.ensembling.pinned import pinned_design
from taskpick.search.ensembling.pool import Design, Pool
from taskpick.search.ensembling.proposals import propose_designs
from taskpick.search.ensembling.result import EnsembleResult, Entry
from taskpick.search.runs.folder import RunFolder
from taskpick.search.runs.records import TrialRecord
from taskpick.spaces.errors import RunError
from taskpick.spaces.search_data import SearchData
from taskpick.spaces.spec.model import Spec
from taskpick.trainers.export.writing import count_transformers


def search_ensemble(
    spec: Spec, data: SearchData, records: Sequence[TrialRecord], folder: RunFolder
) -> EnsembleResult:
    settings = spec.ensemble
    members = _ranked_members(records, folder)
    stored = {trial: folder.load_predictions(trial) for trial in members}
    sizes = {trial: count_transformers(folder.weights(trial)) for trial in members}
    pool = Pool(settings, data, stored, spec.search.seed)

    ranked = list(members)
    single = Design((ranked[0],))
    chosen, tried = single, [single]
    if settings.trials:
        judge = Judge(pool)
        leaders = judge.leaders({trial: members[trial].recipe.encoder_label for trial in ranked})
        favourite = judge.favourite(leaders)
        proposed = propose_designs(pool, ranked, leaders.trials)
        tried = [*dict.fromkeys([favourite, leaders, single, *proposed])]
        chosen = judge.choose(favourite, tried)

    pinned = {pin.name: pinned_design(pin, list(members.values())) for pin in settings.pins}
    names = {design: name for name, design in pinned.items()}

    def entry(design: Design, name: str | None = None) -> Entry:
        size = sum(sizes[trial] for trial in design.trials)
        merged = settings.max_transformers is not None and size > settings.max_transformers
        encoders = sum(len(members[trial].recipe.encoder_names) for trial in design.trials)
        return Entry(
            name=name or names.get(design),
            members=[_member_name(members[trial]) for trial in design.trials],
            trials=list(design.trials),
            features=list(design.features),
            combiner=design.combiner,
            validation=pool.score(design),
            transformers=encoders if merged else size,
            merged=merged,
        )

    entries = [entry(design, name) for name, design in pinned.items() if design]
    entries += [entry(design) for design in tried if design not in names]
    return EnsembleResult(
        chosen=entry(chosen),
        best_single=entry(single),
        leaderboard=sorted(entries, key=lambda each: -each.validation),
    )


def _ranked_members(records: Sequence[TrialRecord], folder: RunFolder) -> Mapping[int, TrialRecord]:
    """The complete trials that still have their weights, best first."""
    kept = set(folder.trials_with_weights())
    usable = [r for r in records if r.status == "complete" and r.number in kept]
    if not usable:
        raise RunError(
            f"no complete trial has weights in {folder.root}, so there is no model to ship. "
            f"{folder.trials_table.name} gives each trial's outcome."
        )
    return {r.number: r for r in sorted(usable, key=lambda r: (-(r.score or 0.0), r.number))}


def _member_name(record: TrialRecord) -> str:
    if record.stage == "pin" and record.name:
        return record.name
    return f"#{record.number} {record.recipe.label}"
