"""Random tables, written in every dialect, are read back equal."""

import csv
import gzip
import io
import json
from xml.sax.saxutils import escape

import openpyxl
import pandas
import pytest
import xlwt
from hypothesis import given, settings
from hypothesis import strategies as st

from taskpick.spaces.reading.inputs import stream_texts
from taskpick.spaces.reading.read import read_examples
from taskpick.spaces.spec.data import DataReference

HEADER = ("sentence1", "sentence2", "score")
WORDS = ["dose", "NA", "None", "007", "café", "it's", "5,5", "a;b", "x|y", '"so"', '5"', '"', ","]
WORDS += ["#1", "<b>", "&", "=1+1", "\\", "µg"]


def tables(words):
    text = st.lists(st.sampled_from(words), min_size=1, max_size=5).map(" ".join)
    score = st.integers(0, 40).map(lambda eighths: eighths / 8)
    rows = st.lists(st.tuples(text, text, score), min_size=1, max_size=8)
    plain = [(f"take {n} daily", f"stop after {n} days", n + 0.5) for n in range(3)]
    return rows.flatmap(lambda some: st.permutations(some + plain))


def assert_read_back(path, table, **keys):
    examples = read_examples(DataReference(path=path, **keys)).examples
    assert [(*x, y) for x, y in zip(examples.texts, examples.labels, strict=True)] == table
    assert list(stream_texts(path, "similarity", keys.get("text"))) == [row[:2] for row in table]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("tables") / "table.dat"


@settings(max_examples=150)
@given(
    table=tables([*WORDS, "two\nlines", "a\ttab"]),
    delimiter=st.sampled_from(",\t;|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    ending=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]),
    above=st.sampled_from([[], [HEADER], [["Export of pairs"], [], HEADER]]),
    decimal=st.sampled_from(".,"),
    pack=st.sampled_from([bytes, gzip.compress]),
)
def test_standard_quotes(path, table, delimiter, quoting, ending, encoding, above, decimal, pack):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator=ending)
    writer.writerows([*above, *((a, b, str(y).replace(".", decimal)) for a, b, y in table)])
    path.write_bytes(pack(text.getvalue().encode(encoding)))
    assert_read_back(path, table, **({} if above else {"text": (0, 1), "label": 2}))


@settings(max_examples=100)
@given(table=tables(WORDS), header=st.booleans())
def test_literal_quotes(path, table, header):
    # A file whose only quotes enclose whole cells could be either; one bare quote settles it.
    table = [*table, ('a 5" needle', "a long needle", 4.0)]
    lines = ["\t".join(map(str, row)) for row in [HEADER] * header + table]
    path.write_text("\n".join(lines), "utf-8")
    assert_read_back(path, table, **({} if header else {"text": (0, 1), "label": 2}))


def write_xlsx(path, table):
    book = openpyxl.Workbook()
    for row in [["A title"], [], HEADER, *table]:
        book.active.append(row)
    for cell in book.active["A"] + book.active["B"]:
        cell.data_type = "s" if cell.value else cell.data_type
    book.save(path)


def write_xls(path, table):
    book = xlwt.Workbook()
    sheet = book.add_sheet("pairs")
    for row, cells in enumerate([HEADER, *table]):
        for column, cell in enumerate(cells):
            sheet.write(row, column, cell)
    book.save(str(path))


def write_xml(path, table):
    pairs = (f'<p score="{y}"><s1>{escape(a)}</s1><s2>{escape(b)}</s2></p>' for a, b, y in table)
    path.write_text(f"<set><rows>{''.join(pairs)}</rows></set>", "utf-8")


def frame(table):
    return pandas.DataFrame(table, columns=HEADER)


WRITERS = {
    "xlsx": write_xlsx,
    "xls": write_xls,
    "xml": write_xml,
    "parquet": lambda path, table: frame(table).to_parquet(path),
    "json lines": lambda path, table: frame(table).to_json(path, orient="records", lines=True),
    "json records": lambda path, table: frame(table).to_json(path, orient="records", indent=1),
    "json columns": lambda path, table: frame(table).to_json(path),
    "json index": lambda path, table: frame(table).to_json(path, orient="index"),
    "json split": lambda path, table: frame(table).to_json(path, orient="split"),
    "json lists": lambda path, table: path.write_text(json.dumps(frame(table).to_dict("list"))),
    "json rows": lambda path, table: path.write_text(json.dumps([HEADER, *table])),
    "json wrapped": lambda path, table: path.write_text(
        json.dumps({"version": 2, "data": frame(table).to_dict("records")})
    ),
}


@pytest.mark.parametrize("form", WRITERS)
@settings(max_examples=10)
@given(table=tables([*WORDS, "two\nlines"]), packed=st.booleans())
def test_other_formats(path, form, table, packed):
    WRITERS[form](path, table)
    if packed:
        path.write_bytes(gzip.compress(path.read_bytes()))
    assert_read_back(path, table)


SCHEMES = {
    "BIO": lambda n: ["B", *"I" * (n - 1)],
    "IO": lambda n: ["I"] * n,
    "IOBES": lambda n: ["S"] if n == 1 else ["B", *"I" * (n - 2), "E"],
}
SPANS = st.lists(st.tuples(st.sampled_from(["drug", "dose"]), st.integers(1, 3)), max_size=3)


@given(
    sentences=st.lists(SPANS, min_size=1, max_size=5),
    scheme=st.sampled_from(list(SCHEMES)),
    gap=st.sampled_from([" ", "\t", " NN "]),
    word=st.sampled_from([*WORDS, "#"]),
)
def test_conll(path, sentences, scheme, gap, word):
    def tags(spans, scheme):
        return (
            "O",
            *(t for y, n in spans for t in [*(f"{p}-{y}" for p in SCHEMES[scheme](n)), "O"]),
        )

    blocks = ["".join(f"{word}{gap}{tag}\n" for tag in tags(each, scheme)) for each in sentences]
    path.write_text("\n".join(["-DOCSTART- -X- O\n", *blocks]), "utf-8")
    examples = read_examples(DataReference(path=path)).examples
    assert examples.labels == [tags(each, "BIO") for each in sentences]
    assert examples.texts == [(word,) * len(each) for each in examples.labels]
