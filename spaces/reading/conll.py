"""Reads CoNLL: a word and its tags on each line, and an empty line after each sentence."""

import re
from collections.abc import Iterator, Sequence

from taskpick.spaces.reading import names
from taskpick.spaces.reading.decoding import File
from taskpick.spaces.reading.reshape import sentences_of
from taskpick.spaces.reading.table import Row, Table, Wanted, shown
from taskpick.spaces.reading.tags import PREFIXED, are_bare_types, has_spans, is_tag, tag_share

_NEW_DOCUMENT = re.compile(
    r"-DOCSTART-|#\s*(?:newdoc|begin document|doc(?:ument)?(?:[ _.]?id)?(?=\s*[=:]))"
    r"(?:[^=:]*[=:]\s*(\S.*))?",
    re.IGNORECASE,
)
_SPACED_TYPE = re.compile(r"(.*\s)([BIMESLU]-\S+(?: [^\s-]\S*){1,5})")


def read_conll(file: File, wanted: Wanted) -> Table | None:
    lines = [line for line in file.head if line.strip() and not _is_remark(line)]
    if not wanted.allows("words") or not _is_conll(file, lines, wanted.needs("words")):
        return None
    tabs = all("\t" in line.strip() for line in lines[:20])
    width = _usual_width([line.strip().split("\t") if tabs else _fields(line) for line in lines])
    first, *tags = (_fields(line)[-1] for line in lines)
    # Names in any language stand out above a column of nothing but tags such as B-drug.
    unlike = len(first) > 1 and not is_tag(first) and all(map(is_tag, tags)) and has_spans(tags)
    header = (_is_header(lines[0]) or unlike) and lines[0] == file.head[0]
    columns = ["tokens", *(f"column {i}" for i in range(1, width - 1)), "tags"][:width]
    table = Table(str(file.path), f"CoNLL, {file.encoding}", iter(()), tuple(columns))

    def rows() -> Iterator[Row]:
        for number, line in enumerate(file.lines(), 1):
            if start := _NEW_DOCUMENT.match(line):
                name = f"{file.path.name} {len(table.documents) + 1}"
                table.documents[number] = (start[1] or name).strip()
            if not line.strip() or line.startswith("-DOCSTART-"):
                yield number, [""] * width
            elif not _is_remark(line) and not (header and number == 1):
                fields = line.strip().split("\t") if tabs else []
                if len(fields) != width and len(fields := _fields(line)) != width:
                    raise table.error(
                        number,
                        f"{shown(line.strip())} has {len(fields)} fields where other lines have "
                        f"{width}. Give each word its tag, on a line of its own.",
                    )
                yield number, [field.strip() for field in fields]

    table.rows = rows()
    return sentences_of(table)


def _is_conll(file: File, lines: Sequence[str], tagging: bool) -> bool:
    """`tagging` says that the kind is known, so a list of words with no tags will do."""
    split = [_fields(line) for line in lines]
    if not split:
        return False
    width = _usual_width(split)
    if sum(len(fields) == width for fields in split) < 0.7 * len(split):
        return False
    # A table with a header is read as one, unless the header is CoNLL's own.
    if sum(map(names.is_known, re.split("[\t,;|]", lines[0]))) >= 2 and not _is_header(lines[0]):
        return False
    if width == 1:
        return tagging and re.search(r".[,;].", split[0][0]) is None
    lasts = (line.rpartition("\t")[2].split() for line in lines if "\t" in line)
    if any(len(last) > 1 and tag_share(last) * len(last) > 1.5 for last in lasts):
        return False
    if sum(line.startswith("\t") for line in lines) > len(lines) / 2:
        return False
    tags = [fields[-1] for fields in split]
    if any(" " in tag for tag in tags) and "O" not in tags:
        return False
    in_sentences = tagging or any(not line.strip() for line in file.head)
    if set(tags) <= {"_", "-"} and width > 2:
        # The last column is an empty layer.
        tags = [fields[-2] for fields in split if len(fields) > 2]
    if tag_share(tags) > (0.3 if in_sentences else 0.9):
        return True
    gaps = len(re.findall(r"\n[ \t]*\n(?=\S)", "".join(file.head).strip()))
    return are_bare_types(tags) and (tagging or gaps > len(tags) / 100)


def _fields(line: str) -> list[str]:
    """Split a line at its spaces, but not at those in a type's name, as in `B-Side effect`."""
    fields = line.split()
    if (
        len(fields) > 2
        and not is_tag(fields[-1])
        and (match := _SPACED_TYPE.fullmatch(line.strip()))
    ):
        return [*match[1].split(), match[2]]
    return fields


def _usual_width(lines: Sequence[Sequence[str]]) -> int:
    widths = [len(fields) for fields in lines]
    return max(set(widths), key=widths.count)


def _is_remark(line: str) -> bool:
    """Whether a line is a comment. One that starts with # is, unless it tags that sign."""
    if not line.startswith("#") or line.strip() == "#":
        return line.startswith(("-DOCSTART-", "```"))
    last = _fields(line)[-1]
    tagged = line.split()[0] == "#" and len(line.split()) == 2 and is_tag(last)
    placed = last == "O" or (last[0].isupper() and PREFIXED.fullmatch(last))
    return not (tagged or placed or "\t" in line)


def _is_header(line: str) -> bool:
    first, *rest = line.casefold().split()
    return first.rstrip("s") in ("word", "token") and any(
        name in ("tag", "ner") or names.is_label(name) for name in rest
    )
