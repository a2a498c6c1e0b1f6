"""Settles what a run searches, from its spec, its screen, its past and an earlier run."""

from dataclasses import dataclass, replace

from taskpick.search.pipeline.stored import as_begun, splits_of, with_mixing
from taskpick.search.planning.screening import is_screened
from taskpick.search.sampling.evidence import RecipeSpace
from taskpick.search.store.basis import Basis, HeadStart, continued, stored_basis
from taskpick.search.store.folder import RunFolder
from taskpick.search.store.screening import Screening
from taskpick.search.store.splits import earlier_splits, stored_rules
from taskpick.search.store.study import Study
from taskpick.search.store.summary import FinishedRun
from taskpick.spaces.audit.splits import Splits
from taskpick.spaces.errors import InputError
from taskpick.spaces.prepare import Prepared, prepare
from taskpick.spaces.recipe import Recipe
from taskpick.spaces.spec.encoders import Encoder
from taskpick.spaces.spec.model import Setting, Spec

_MOST_PRIOR_TRIALS = 200


@dataclass(frozen=True)
class Start:
    """Holds what a run reads before it takes hold of its folder."""

    prepared: Prepared
    earlier: Splits | None
    """The splits that this run's respect."""
    origin: FinishedRun | None
    """The run that `--from` names."""


def read_data(spec: Spec, folder: RunFolder, from_run: RunFolder | None = None) -> Start:
    """Read and split the target, and read the sources unless a screen will choose among them."""
    origin, earlier, rules = None, earlier_splits(folder), stored_rules(folder)
    if from_run is not None:
        if from_run.root.resolve() == folder.root.resolve():
            raise InputError("--from names the same folder as --out. Give a new folder as --out.")
        if earlier is None and folder.spec.exists() and folder.study.exists():
            raise InputError(
                f"the run in {folder.root} began without --from. Give a new folder as --out."
            )
        origin = FinishedRun.load(from_run)
        earlier = earlier or splits_of(from_run)
    sources = () if is_screened(spec) else None
    prepared = prepare(spec, sources=sources, rules=rules, earlier=earlier)
    if origin and origin.summary.audit.target.kind != prepared.test.kind:
        raise InputError(
            f"--from: the target in {origin.folder.root} is {origin.summary.audit.target.kind}, "
            f"and this one is {prepared.test.kind}. Name a run on the same task."
        )
    return Start(prepared, earlier, origin)


@dataclass(frozen=True)
class Scope:
    """Says what a run searches. Making one writes nothing, and refuses a changed search."""

    whole: Spec
    """As the user gave it, with its encoders filled in. This is the one that is stored."""
    prepared: Prepared
    """Its sources are the ones that are searched."""
    basis: Basis

    @classmethod
    def of(
        cls,
        start: Start,
        encoders: tuple[Encoder, ...],
        study: Study | None,
        folder: RunFolder,
        screening: Screening | None = None,
    ) -> "Scope":
        old = stored_basis(study, folder) if study else None
        spec, origin = start.prepared.spec, start.origin
        wanted = {
            *(old.sources if old else ()),
            *(name for pin in spec.pins for name in pin.sources),
            *(name for name, source in spec.sources.items() if source.required),
            *(origin.summary.best.sources if origin else ()),
            *(screening.shortlist if screening else ()),
        }
        wanted.update(*(group for group in spec.search.together if wanted.intersection(group)))
        prepared = start.prepared.with_sources(name for name in spec.sources if name in wanted)
        prepared = as_begun(prepared, old, start.earlier)
        whole = prepared.spec.model_copy(update={"encoders": encoders})
        present = Basis.of(whole, prepared)
        basis = present if study is None else continued(study, present, folder)
        scope = cls(whole, prepared, basis)
        if screening is not None:
            scope = scope._after(screening, has_trials=bool(study and study.has_results))
        return scope._after_run(origin) if origin and not basis.head_start.prior else scope

    @property
    def spec(self) -> Spec:
        """Give the spec as it is searched. Its sources keep the order in which they first came."""
        read, sources = self.prepared.search.sources, self.whole.sources
        searched = {name: sources[name] for name in self.basis.sources if name in read}
        together = tuple(g for g in self.whole.search.together if set(g) <= set(searched))
        search = self.whole.search.model_copy(update={"together": together})
        spec = self.whole.model_copy(update={"sources": searched, "search": search})
        return with_mixing(spec, self.basis)

    @property
    def needs_screen(self) -> bool:
        """Say whether the spec has sources that have been neither read nor screened."""
        unread = set(self.whole.sources) - set(self.prepared.search.sources)
        return bool(unread - set(self.basis.considered))

    def _after(self, screening: Screening, *, has_trials: bool) -> "Scope":
        is_open = self.whole.training.mixing is None and "mixing" not in self.whole.ranges
        scope = self._with(
            screening=screening,
            considered=tuple(dict.fromkeys([*self.basis.considered, *self.whole.sources])),
            # Trials that have run settle it, since later ones must compare with them.
            mixing="merged" if is_open and not has_trials else self.basis.mixing,
        )
        spec = scope.spec
        required = [name for name, source in spec.sources.items() if source.required]
        first = [
            (
                spec.recipe(encoder, [*required, *screening.first[encoder.label]], _middles(spec)),
                None,
            )
            for encoder in spec.encoders
            if screening.first.get(encoder.label)
        ]
        return scope._with(
            head_start=self.basis.head_start.model_copy(update={"first": tuple(first)})
        )

    def _after_run(self, origin: FinishedRun) -> "Scope":
        """Take an earlier run's trials as a prior, and try its recommended recipe first."""
        spec = self.spec
        encoders = {encoder.label: encoder for encoder in spec.encoders}

        def here(recipe: Recipe) -> Recipe | None:
            if recipe.encoder_label not in encoders or not set(recipe.sources) <= set(spec.sources):
                return None
            drawn = {name: getattr(recipe.training, name) for name in spec.ranges}
            return spec.recipe(encoders[recipe.encoder_label], recipe.sources, drawn)

        findings = origin.summary.findings
        prior = [
            (recipe, record.score)
            for record in origin.records
            if record.score is not None
            and record.number not in findings.set_aside
            and origin.summary.metric == self.prepared.search.metric
            and (recipe := here(record.recipe))
        ]
        # With the same seed, a multi-task stage comes from the cache.
        shipped = [origin.records[number] for number in origin.summary.ensemble.chosen.trials[:2]]
        leaders = [*(origin.records[n] for n in findings.recommended.trials[:1]), *shipped]
        first = [(recipe, record.seed) for record in leaders if (recipe := here(record.recipe))]
        head_start = HeadStart(
            first=(*first, *self.basis.head_start.first), prior=tuple(prior[-_MOST_PRIOR_TRIALS:])
        )
        return self._with(head_start=head_start)

    def _with(self, **changes: object) -> "Scope":
        return replace(self, basis=self.basis.model_copy(update=changes))


def _middles(spec: Spec) -> dict[str, Setting]:
    domain = RecipeSpace(spec).domain
    middle = domain.decode(domain.smallest(0))
    return {name: middle[name] for name in spec.ranges}
