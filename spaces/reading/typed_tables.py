"""Reads typed tables: Parquet, Hugging Face data sets and DataFrames."""

import io
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from taskpick.spaces.errors import InputError
from taskpick.spaces.reading import limits
from taskpick.spaces.reading.cells import as_cell
from taskpick.spaces.reading.decoding import File, too_large
from taskpick.spaces.reading.table import Row, Table, Wanted, choose_part

_BATCH_ROWS = 4096


def read_parquet(file: File, wanted: Wanted) -> Table | None:
    if not file.start.startswith(b"PAR1\x15"):
        return None
    import pyarrow
    from pyarrow import parquet

    def damaged(error: Exception) -> InputError:
        return InputError(f"{file.path}: the Parquet data is damaged ({error}). Copy it again.")

    def batches() -> Iterator[Any]:
        try:
            yield from source.iter_batches(_BATCH_ROWS)
        except (pyarrow.ArrowException, OSError) as error:
            raise damaged(error) from error

    try:
        source = parquet.ParquetFile(file.path if file.is_plain else io.BytesIO(file.whole()))
    except (pyarrow.ArrowException, OSError) as error:
        raise damaged(error) from error
    groups = map(source.metadata.row_group, range(source.num_row_groups))
    limit = limits.unpacked_limit(file.size, limits.FILE_BYTES)
    # Runs of one value pack into almost nothing, so each cell counts as a byte at least.
    cells = source.metadata.num_rows * source.metadata.num_columns
    if max(cells, sum(group.total_byte_size for group in groups)) > limit:
        raise too_large(file.path, limit)
    saved = (source.schema_arrow.metadata or {}).get(b"huggingface")
    features = json.loads(saved).get("info", {}).get("features", {}) if saved else None
    table = _arrow_table(str(file.path), "Parquet", source.schema_arrow.names, batches(), features)
    table.split = wanted.split
    return table


def is_saved_dataset(folder: Path) -> bool:
    return (folder / "dataset_dict.json").is_file() or (folder / "state.json").is_file()


def read_saved_dataset(folder: Path, split: str | None) -> Table:
    import datasets

    try:
        saved = datasets.load_from_disk(str(folder))
    except (OSError, ValueError, KeyError) as error:
        raise InputError(
            f"{folder}: the saved data set is damaged ({error}). Save it again."
        ) from error
    return read_in_memory(str(folder), saved, split)


def read_in_memory(where: str, data: Any, split: str | None) -> Table:
    """Read a DataFrame, a Dataset, or one split of a DatasetDict."""
    if isinstance(data, dict):
        name, split = choose_part(where, "split", split, map(str, data))
        where, data = f"{where} ({name})", data[name]
    if hasattr(data, "itertuples"):
        table = _frame_table(where, data)
    else:
        batches = data.with_format("arrow").iter(_BATCH_ROWS)
        form = "Hugging Face data set"
        table = _arrow_table(where, form, data.column_names, batches, data.features.to_dict())
    table.split = split
    return table


def _frame_table(where: str, frame: Any) -> Table:
    present = frame.astype(object).where(frame.notna(), None)
    rows = (
        (number, [*map(as_cell, values)])
        for number, values in enumerate(present.itertuples(index=False, name=None))
    )
    numbered = list(frame.columns) == list(range(frame.shape[1]))
    names = () if numbered else tuple(map(str, frame.columns))
    return Table(where, "DataFrame", rows, names, "row")


def _arrow_table(
    where: str,
    form: str,
    names: Sequence[str],
    batches: Iterable[Any],
    features: Mapping[str, Any] | None,
) -> Table:
    classes = [_class_names((features or {}).get(name)) for name in names]

    def rows() -> Iterator[Row]:
        number = 0
        for batch in batches:
            columns = [
                [as_cell(_named(value, known) if known else value) for value in column.to_pylist()]
                for column, known in zip(batch.columns, classes, strict=True)
            ]
            yield from enumerate(zip(*columns, strict=True), number)
            number += batch.num_rows

    return Table(where, form, rows(), tuple(names), "row", hides_labels=features is not None)


def _class_names(feature: Any) -> Sequence[str]:
    """Return a ClassLabel's names, whether it stands alone or in a list."""
    if isinstance(feature, list) and feature:
        return _class_names(feature[0])
    if not isinstance(feature, dict):
        return ()
    if feature.get("_type") == "ClassLabel":
        return list(feature.get("names") or ())
    return _class_names(feature.get("feature"))


def _named(value: Any, names: Sequence[str]) -> Any:
    if isinstance(value, list):
        return [_named(item, names) for item in value]
    if not isinstance(value, int) or value >= len(names):
        return value
    return None if value < 0 else names[value]
