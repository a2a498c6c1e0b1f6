"""CoNLL: a word and its tags on each line, and an empty line after each sentence."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from taskpick.spaces.reading import names
from taskpick.spaces.reading.decoding import File
from taskpick.spaces.reading.table import Row, Table, shown
from taskpick.spaces.reading.tags import PREFIXED


def is_conll(head: Sequence[str], tagging: bool) -> bool:
    """`tagging` says that the kind is known, so a list of words with no tags will do."""
    lines = [line.split() for line in head if line.strip() and not _is_remark(line)]
    if not lines:
        return False
    width = _usual_width(lines)
    if sum(len(fields) == width for fields in lines) < 0.7 * len(lines):
        return False
    if width == 1:
        return tagging and not any("," in fields[0][1:-1] for fields in lines[:1])
    tags = [fields[-1] for fields in lines]
    outside = tags.count("O")
    prefixed = sum(len(tag) > 2 and PREFIXED.fullmatch(tag) is not None for tag in tags)
    in_sentences = tagging or any(not line.strip() for line in head)
    return outside + prefixed > (0.3 if in_sentences else 0.9) * len(tags)


def read_conll(file: File, head: Sequence[str]) -> Table:
    lines = [line for line in head if line.strip() and not _is_remark(line)]
    separator = "\t" if all("\t" in line.strip() for line in lines[:20]) else None
    width = _usual_width([line.strip().split(separator) for line in lines])
    columns = ["tokens", *(f"column {i}" for i in range(1, width - 1)), "tags"][:width]
    table = Table(str(file.path), f"CoNLL, {file.encoding_title}", iter(()), tuple(columns))

    def fields_of(number: int, line: str) -> list[str]:
        fields = line.strip().split(separator)
        if len(fields) != width and len(fields := line.split()) != width:
            raise table.error(
                number,
                f"{shown(line.strip())} has {len(fields)} fields where other lines have {width}. "
                "Give each word its tag, on a line of its own.",
            )
        return [field.strip() for field in fields]

    def rows() -> Iterator[Row]:
        numbered = enumerate(file.lines(), 1)
        for is_break, group in groupby(numbered, lambda item: _is_break(item[1])):
            sentence = [] if is_break else [item for item in group if not _is_remark(item[1])]
            if sentence and sentence[0][0] == 1 and _is_header(sentence[0][1]):
                del sentence[0]
            if sentence:
                words = [fields_of(*item) for item in sentence]
                yield sentence[0][0], [list(column) for column in zip(*words, strict=True)]

    table.rows = rows()
    return table


def _usual_width(lines: Sequence[Sequence[str]]) -> int:
    widths = [len(fields) for fields in lines]
    return max(set(widths), key=widths.count)


def _is_break(line: str) -> bool:
    return not line.strip() or line.startswith("-DOCSTART-")


def _is_remark(line: str) -> bool:
    """A line that starts with # is a comment, unless it tags that sign."""
    if not line.startswith("#") or line.strip() == "#":
        return line.startswith(("-DOCSTART-", "```"))
    last = line.split()[-1]
    return last != "O" and not PREFIXED.fullmatch(last) and "\t" not in line


def _is_header(line: str) -> bool:
    first, *rest = line.casefold().split()
    return first.rstrip("s") in ("word", "token") and any(
        name in ("tag", "ner") or names.is_label(name) for name in rest
    )
