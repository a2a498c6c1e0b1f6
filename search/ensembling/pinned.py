"""Ensembles that the spec fixes."""

from collections.abc import Mapping, Sequence

from taskpick.search.ensembling.pool import Design, Pool
from taskpick.search.runs.folder import RunFolder
from taskpick.search.runs.records import TrialRecord
from taskpick.spaces.errors import RunError
from taskpick.spaces.examples import Examples, Predictions
from taskpick.spaces.search_data import SearchData
from taskpick.spaces.spec.ensemble import EnsemblePin
from taskpick.spaces.spec.model import Spec


def pinned_design(pin: EnsemblePin, records: Sequence[TrialRecord]) -> Design | None:
    """`None` unless each of the pin's members is a complete trial."""
    numbers = {r.name: r.number for r in records if r.stage == "pin" and r.status == "complete"}
    if not all(name in numbers for name in pin.members):
        return None
    return Design(tuple(numbers[name] for name in pin.members), pin.features, pin.combiner)


def predict_pinned(
    spec: Spec,
    data: SearchData,
    records: Sequence[TrialRecord],
    folder: RunFolder,
    pin: EnsemblePin,
    examples: Examples,
    predictions: Mapping[str, Predictions],
) -> Predictions:
    """A pinned ensemble's predictions for held-out `examples`, whose labels are not read.

    `predictions` holds each member's predictions for `examples`, by the name of its pin. The
    combiner is fitted on the run's scored rows.
    """
    design = pinned_design(pin, records)
    if design is None:
        raise RunError(
            f"the ensemble {pin.name!r} needs the pins {', '.join(pin.members)}, and not all of "
            f"them are complete. {folder.trials_table} gives the reason."
        )
    stored = {trial: folder.load_predictions(trial) for trial in design.trials}
    pool = Pool(spec.ensemble, data, stored, spec.search.seed)
    return pool.predict(design, examples, [predictions[name] for name in pin.members])
