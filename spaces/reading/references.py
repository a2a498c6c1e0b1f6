"""Opens the tables that a data reference stands for, wherever they are."""

from collections.abc import Iterator

from taskpick.spaces.catalog import fetch
from taskpick.spaces.catalog.entries import Entry, catalog
from taskpick.spaces.errors import InputError
from taskpick.spaces.kinds import Kind
from taskpick.spaces.reading import typed_tables
from taskpick.spaces.reading.folders import open_path
from taskpick.spaces.reading.note_files import FOLDER, note_files
from taskpick.spaces.reading.table import Table, Wanted
from taskpick.spaces.spec.data import DataReference, as_tuple


def with_catalog_columns(reference: DataReference) -> DataReference:
    """Fill in the keys that a catalog entry gives and the reference leaves out."""
    if reference.use is None:
        return reference
    entry = catalog()[reference.use]
    # Another label column may be of another kind, and another kind needs another label.
    own_label = reference.label is not None or reference.kind not in (None, entry.kind)
    keys = ("text", "tags") if own_label else ("text", "tags", "kind", "label")
    missing = {key: getattr(entry, key) for key in keys if getattr(reference, key) is None}
    return reference.model_copy(update=missing)


def open_tables(
    reference: DataReference, kind: Kind | None, labelled: bool, *, notes: bool = False
) -> Iterator[Table]:
    """With `notes`, each `.txt` file of a folder is one text."""
    splits = as_tuple(reference.split) or (None,)
    if reference.use is not None:
        entry = catalog()[reference.use]
        for split in splits:
            yield from _catalog_tables(entry, split or entry.split_names[0], reference.tags)
    elif reference.hub is not None:
        loaded = fetch.load_from_hub(reference.hub, reference.config, reference.revision)
        yield from (typed_tables.read_in_memory(reference.hub, loaded, split) for split in splits)
    elif (data := reference.data) is not None:
        if data.table is None:
            raise InputError(
                f"{data.description}: this was given from Python and is not saved with the spec. "
                "Pass it again, or write it to a file and name that with `path`."
            )
        yield from (
            typed_tables.read_in_memory(data.description, data.table, split) for split in splits
        )
    else:
        for path in as_tuple(reference.path):
            if notes and path.is_dir() and (table := note_files(path, Wanted(kind), ())):
                # Under this name, a subfolder counts as a patient's id.
                table.names = tuple("patient" if n == FOLDER else n for n in table.names or ())
                yield table
                continue
            for split in splits:
                yield from open_path(path, Wanted(kind, split, labelled, reference.tags))


def _catalog_tables(entry: Entry, split: str, tags: dict[str, str] | None) -> Iterator[Table]:
    cache = fetch.data_folders()[-1]
    path = fetch.find_file(entry.files[split]) if entry.files else None
    if path is None and entry.hub is not None:
        folder = fetch.find_hub_copy(entry.hub) or fetch.fetch_hub_copy(entry.hub, cache)
        yield from (
            typed_tables.read_saved_dataset(folder, name) for name in entry.hub.splits[split]
        )
    else:
        path = path or fetch.fetch_file(entry.files[split], cache)
        yield from open_path(path, Wanted(entry.kind, tags=tags))
