"""Which reader a file gets. Its content decides, since extensions often lie."""

from pathlib import Path

from taskpick.spaces.errors import InputError, suggest_name
from taskpick.spaces.kinds import Kind
from taskpick.spaces.reading import (
    brat,
    conll,
    delimited,
    frames,
    json_records,
    plain_lines,
    workbooks,
    xml_records,
)
from taskpick.spaces.reading.decoding import File
from taskpick.spaces.reading.table import Table

_OTHER_SIGNATURES = {
    b"%PDF": "a PDF",
    b"BZh9": "bzip2 data",
    b"\xfd7zXZ": "xz data",
    b"\x28\xb5\x2f\xfd": "Zstandard data",
    b"SQLite format": "an SQLite database",
    b"version https://git-lfs": "a Git LFS pointer",
}


def open_table(
    path: Path, kind: Kind | None = None, split: str | None = None, labelled: bool = True
) -> Table:
    """`labelled` says that labels are expected, so a line's first word may be one."""
    check_readable(path)
    if annotations := brat.annotation_files(path):
        return _unsplit(brat.read_brat(path, annotations), split)
    if path.is_dir():
        if frames.is_saved_dataset(path):
            return frames.read_saved_dataset(path, split)
        raise InputError(
            f"{path}: this folder holds neither brat files nor a saved Hugging Face data set. "
            "Name a file in it, or give `path` a list of files."
        )
    file = File(path)
    if file.start.startswith(workbooks.SIGNATURES):
        return workbooks.read_workbook(file, split)
    if file.start.startswith(frames.PARQUET_SIGNATURE + b"\x15"):
        return _unsplit(frames.read_parquet(file), split)
    for signature, what in _OTHER_SIGNATURES.items():
        if file.start.startswith(signature):
            raise InputError(f"{path}: this is {what}. Give the data as text, xlsx or Parquet.")
    start = file.start.decode(file.encoding, errors="ignore")
    if json_records.is_json(start):
        return json_records.read_json(file, start, split)
    if xml_records.is_xml(start):
        return _unsplit(xml_records.read_xml(file), split)
    return _unsplit(_open_lines(file, kind, labelled), split)


def check_readable(path: Path) -> None:
    try:
        if not path.exists():
            beside = [file.name for file in path.parent.glob("*")]
            hint = suggest_name(path.name, beside) if len(beside) < 1000 else ""
            hint = hint if hint.startswith("Did") else "Check the path."
            raise InputError(f"{path}: there is no such file. {hint}")
        if path.is_file():
            path.open("rb").close()
        elif not path.is_dir():
            raise InputError(f"{path}: this is a pipe or a device. Save the data to a file.")
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}).") from error


def _open_lines(file: File, kind: Kind | None, labelled: bool) -> Table:
    head = file.first_lines()
    if kind in (None, "tagging") and conll.is_conll(head, kind == "tagging"):
        return conll.read_conll(file, head)
    if delimiter := delimited.find_delimiter(head):
        return delimited.read_delimited(file, delimiter, head)
    if kind in (None, "text_class") and plain_lines.starts_with_labels(head, labelled):
        return plain_lines.read_label_lines(file)
    return plain_lines.read_lines(file)


def _unsplit(table: Table, split: str | None) -> Table:
    if split is not None:
        raise InputError(
            f"{table.where}: this file has no splits to choose {split!r} from. "
            "Remove `split`, and name that split's file with `path`."
        )
    return table
