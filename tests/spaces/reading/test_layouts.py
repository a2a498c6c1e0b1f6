"""Tables whose rows, cells or files are not one plain example each."""

import csv
import gzip
import io
import json
import zipfile

import datasets
import numpy as np
import openpyxl
import pytest

from taskpick.spaces.errors import InputError
from taskpick.spaces.reading.inputs import Inputs
from taskpick.spaces.reading.read import read_examples
from taskpick.spaces.spec.data import DataReference

SENTENCES = [
    ("Take", "Zorvex", ",", "it's", "mild", ("O", "B-drug", "O", "O", "O")),
    ("Dry", "mouth", "noted", ("B-side effect", "I-side effect", "O")),
    ("Stop", "it", "now", ("O", "O", "O")),
]
WORDS = [(s, n, w, row[-1][n]) for s, row in enumerate(SENTENCES) for n, w in enumerate(row[:-1])]
LEFT, RIGHT = "no fever today", "fever is absent"


def table(*rows, delimiter=","):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter).writerows(rows)
    return out.getvalue()


def with_gaps(make, gap):
    return [row for s, n, w, t in WORDS for row in [*[gap] * (s > 0 == n), make(n, w, t)]]


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize(
    "note",
    [
        "Dear colleague,\nPlease see her, soon.\n\nYours,\nThe ward",
        "Dr: Any pain, {n}?\nPt: Yes, a lot.\n" * 130 + "Dr: I see.",
        "BP stable{d}low\npulse raised{d}high\nno more to add",
        'She said "no",\nand left.',
    ],
    ids=["letter", "dialogue", "like rows", "quotes"],
)
@pytest.mark.parametrize("step", [1, -1])
def test_cells_that_span_lines(rows, delimiter, header, note, step):
    data = [(f"{n}. " + note.format(n=n, d=delimiter), ["low", "high"][n % 2]) for n in range(6)]
    written = (row[::step] for row in [("note", "urgency")] * header + data)
    assert rows(table(*written, delimiter=delimiter), text=(1 - step) // 2) == data


def test_a_cell_of_lines_that_are_all_like_rows_is_named(read):
    reading = read("text,label\n" + "a b,low\nc d,high\n" * 2 + '"e f,low\ng h",high\n')
    assert reading.examples.texts[-1] == ("e f,low\ng h",)
    assert "line 6 enclose lines that look like rows" in reading.notes[0]


WORD_ROWS = {
    "ids": [("doc_id", "sentence_id", "word", "tag"), *(("d1", s, w, t) for s, _, w, t in WORDS)],
    "another script": [("वाक्य", "शब्द", "टैग"), *((s, w, t) for s, _, w, t in WORDS)],
    "ids, no header": [(f"s{s}", w, t) for s, _, w, t in WORDS],
    "ids last": [("token", "label", "sent"), *((w, t, s) for s, _, w, t in WORDS)],
    "pandas index": [
        ("", "sentence", "word", "ner"),
        *((i, s, w, t) for i, (s, _, w, t) in enumerate(WORDS)),
    ],
    "first only": [
        ("Sentence #", "Word", "POS", "Tag"),
        *((f"Sentence: {s}" * (n == 0), w, "NN", t) for s, n, w, t in WORDS),
    ],
    "empty cells": [("word", "tag"), *with_gaps(lambda n, w, t: (w, t), ("", ""))],
    "empty lines": with_gaps(lambda n, w, t: (w, t), ()),
    "numbered": with_gaps(lambda n, w, t: (n + 1, w, t), ()),
    "numbered, no gaps": [(n, w, t) for _, n, w, t in WORDS],
    "python lists": [
        ("tokens", "ner_tags"),
        *((list(row[:-1]), list(row[-1])) for row in SENTENCES),
    ],
    "numpy lists": [
        ("tokens", "ner_tags"),
        *((np.array(row[:-1]), np.array(row[-1])) for row in SENTENCES),
    ],
    "json lists": [
        ("words", "labels"),
        *((json.dumps(row[:-1]), json.dumps(row[-1])) for row in SENTENCES),
    ],
}


@pytest.mark.parametrize("delimiter", ",\t")
@pytest.mark.parametrize("layout", WORD_ROWS)
def test_words_and_tags_in_a_table(rows, saved, layout, delimiter):
    content = table(*WORD_ROWS[layout], delimiter=delimiter)
    assert rows(content) == SENTENCES
    assert [r.texts for r in Inputs(saved(content), "tagging")] == [r[:-1] for r in SENTENCES]


def test_conll_types_with_spaces(rows):
    lines = with_gaps(lambda n, w, t: f"{w} -X- _ {t}", "")
    assert rows("\n".join(["-DOCSTART- -X- O", *lines])) == SENTENCES


@pytest.mark.parametrize("delimiter", ",\t")
@pytest.mark.parametrize("gap", " ,")
def test_tags_written_in_one_cell(rows, gap, delimiter):
    data = [("Take Zorvex, daily", gap.join(["O", "B-drug", "O"])), ("Stop it.", gap.join("OOO"))]
    assert rows(table(("text", "tags"), *data, delimiter=delimiter)) == [
        ("Take", "Zorvex,", "daily", ("O", "B-drug", "O")),
        ("Stop", "it", ".", ("O", "O", "O")),
    ]


def test_words_can_be_grouped_by_their_document(saved):
    reference = DataReference(path=saved(table(*WORD_ROWS["ids"])))
    assert read_examples(reference, extra=["doc_id"]).examples.columns == {"doc_id": ["d1"] * 3}


def test_blood_groups_are_classes(read):
    content = table(("word", "label"), *(("x" * (n + 1), "OABO"[n % 4]) for n in range(12)))
    assert read(content).examples.classes == ("A", "B", "O")


@pytest.mark.parametrize(
    ("cell", "label", "kind"),
    [
        (f"[CLS] {LEFT} [SEP] {RIGHT} [SEP]", "same", None),
        (f"{LEFT}</s></s>{RIGHT}", "same", None),
        (f"{LEFT} ||| {RIGHT}", "same", None),
        ([LEFT, RIGHT], "same", None),
        (f"{LEFT}\n{RIGHT}", 0.5, None),
        (f"{LEFT}\n{RIGHT}", "same", "pair_class"),
    ],
)
def test_both_texts_in_one_cell(rows, saved, cell, label, kind):
    content = table(("id", "text", "label"), ("p-1", cell, label), ("p-2", cell, label))
    assert rows(content, kind=kind) == [(LEFT, RIGHT, label)] * 2
    row, _ = Inputs(saved(content), "pair_class", preferred=("text",))
    assert (row.texts, row.cells) == ((LEFT, RIGHT), ["p-1", str(cell), str(label)])


def test_a_note_of_two_lines_is_one_text(rows):
    assert rows(table(("text", "label"), ("a b\nc d", "x"))) == [("a b\nc d", "x")]


@pytest.mark.parametrize("header", [[("PairID", "Text", "Score")], []])
def test_an_id_never_stands_in_for_a_text(read, header):
    content = table(*header, *((f"p-{n}", f"a note of day {n}", n / 2) for n in range(8)))
    with pytest.raises(InputError, match="expected two text columns but found 1"):
        read(content, kind="similarity")


SPLITS = ["train", "TRAIN", "dev", "test", "train", "test"]
WITH_SPLITS = table(
    ("text", "label", "part"), *((f"note {n}", "ab"[n % 2], s) for n, s in enumerate(SPLITS))
)


def test_a_column_of_splits_is_pointed_out_and_selects(read):
    assert "'part' names splits (train, TRAIN, dev, test)" in read(WITH_SPLITS).notes[0]
    reading = read(WITH_SPLITS, split="train")
    assert (reading.examples.rows, reading.dropped, reading.notes) == ([0, 1, 4], {}, [])
    assert reading.every_text == [("note 0",), ("note 1",), ("note 4",)]
    assert len(read(WITH_SPLITS, split=("dev", "test")).examples) == 3
    with pytest.raises(InputError, match=r"no row of 'part' is 'tset'\. Did you mean 'test'"):
        read(WITH_SPLITS, split="tset")
    with pytest.raises(InputError, match="no splits to choose 'test' from"):
        read("text,label\na b,c\n", split="test")


def test_a_sheets_merged_cells_and_column_of_splits(read):
    book = openpyxl.Workbook()
    for row in [
        (),
        ("", "text", "label", "split"),
        *(("", f"note {n}", "ab"[n // 3], s) for n, s in enumerate(SPLITS)),
    ]:
        book.active.append([cell or None for cell in row])
    book.active.merge_cells("C3:C5")
    book.active.merge_cells("C6:C8")
    book.save(content := io.BytesIO())
    assert read(content.getvalue(), split="train").examples.labels == ["a", "a", "b"]


@pytest.fixture(params=["folder", "zip"])
def packed(request, tmp_path):
    def pack(files):
        files = {name: x.encode() if isinstance(x, str) else x for name, x in files.items()}
        root = tmp_path / "set"
        if request.param == "zip":
            with zipfile.ZipFile(root, "w", zipfile.ZIP_DEFLATED) as archive:
                for name, content in files.items():
                    archive.writestr(name, content)
        for name, content in files.items() if request.param == "folder" else ():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content)
        return root

    return pack


def test_a_folder_for_each_class(packed, read, rows):
    notes = {
        f"{s}/{y}/blood_test_{n}.txt": f"{s}, {y}\r\n{n}"
        for s in ("train", "test")
        for y in "ab"
        for n in "12"
    }
    root = packed({**notes, "README.txt": "x", "train/.DS_Store": "\0"})
    assert rows(root) == [(f"train, {y}\n{n}", y) for y in "ab" for n in "12"]
    assert "Left out: test/a/blood_test_1.txt" in read(root).notes[0]
    assert rows(root, split="test")[0] == ("test, a\n1", "a")


def test_shards(packed, rows):
    shard = "text,label\na b,{}\n".format
    root = packed(
        {
            "data/train-0-of-2.csv.gz": gzip.compress(shard("x").encode()),
            "data/train-1-of-2.csv.gz": gzip.compress(shard("y").encode()),
            "data/validation-0-of-1.csv": shard("z"),
            "__MACOSX/data/._train.csv": "\0",
        }
    )
    assert (rows(root), rows(root, split="dev")) == ([("a b", "x"), ("a b", "y")], [("a b", "z")])
    assert [row.position for row in Inputs(root, "text_class")] == [0, 1]


def test_unlike_files_are_named(packed, rows):
    root = packed({"notes.csv": "text,label\na b,x\n", "wards.csv": "id,ward\n1,icu\n"})
    with pytest.raises(InputError, match=r"notes\.csv, wards\.csv.*`split: notes\.csv`"):
        rows(root)
    assert rows(root, split="notes.csv") == [("a b", "x")]


def test_brat_in_a_folder_or_an_archive(packed, rows):
    root = packed({"a/1.txt": "Take it", "a/1.ann": "T1\tx 5 7\tit\n", "annotation.conf": "x"})
    assert rows(root) == [("Take", "it", ("O", "B-x"))]


def test_notes_to_predict(packed):
    inputs = Inputs(packed({"1.txt": "Calm, fed.\nDry.", "2.txt": ""}), "text_class")
    assert [(row.cells[0], row.texts) for row in inputs] == [
        ("1.txt", ("Calm, fed.\nDry.",)),
        ("2.txt", None),
    ]


@pytest.mark.parametrize(
    ("header", "labels", "kind", "warned"),
    [
        ("s1,s2,label", "1 2 3 4", "similarity", "add `kind: pair_class`"),
        ("s1,s2,score", "1 2 3 4", "similarity", None),
        ("s1,s2,class_id", "1 2 3 4", "pair_class", "add `kind: similarity`"),
        ("premise,hypothesis,label", "0 1 2 0", "pair_class", "add `kind: similarity`"),
        ("text,label", "1 2 3 4", "text_class", None),
        ("text,rating", "1 2 3 4", "text_class", "add `kind: text_score`"),
        ("text,score", "1.5 2 3 4", "text_score", None),
        ("text,label", "1.5 2 3 4", "text_score", "add `kind: text_class`"),
        ("text,rater_a,rater_b", "1,2 2,2 3,1 4,4", "text_score", None),
        ("text,label", "dm htn dm;htn dm", "multi_label", "add `kind: text_class`"),
        ("text,label", "dm htn dm+htn dm", "text_class", "'dm+htn' look like several"),
        ("text,label", "n/v pain n/v pain", "text_class", None),
    ],
)
def test_kinds_and_their_doubts(read, header, labels, kind, warned):
    texts = "a {0},b {0}" if not header.startswith("text") else "a {0}"
    body = "".join(f"{texts.format(n)},{label}\n" for n, label in enumerate(labels.split()))
    reading = read(f"{header}\n{body}")
    assert reading.examples.kind == kind
    assert [warned in note for note in reading.notes] == [True] * bool(warned)


def test_one_text_with_a_score_where_the_kind_says_so(rows):
    assert rows("4 calm\n2.5 in pain\n", kind="text_score") == [("calm", 4), ("in pain", 2.5)]
    assert rows("text,days\na b,3\nc d,12\n", kind="text_score") == [("a b", 3), ("c d", 12)]


def test_word_pairs(rows):
    assert rows("sun light 50.0\nleg knee 31.5\n") == [("sun", "light", 50), ("leg", "knee", 31.5)]


@pytest.mark.parametrize(("given", "kept"), [([-1, 0, 1], 3), ([-1, 0, 1, 2], 3), ([-1, 1], 2)])
def test_minus_one_from_the_hub(given, kept):
    data = datasets.Dataset.from_dict({"text": ["a b"] * len(given), "label": given})
    assert len(read_examples(DataReference(data=data)).examples) == kept


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ("142.5|1,377|1,001.75|2,000,000", [142.5, 1377, 1001.75, 2e6]),
        ("142,5|1.377|1.001,75", [142.5, 1377, 1001.75]),
        ("1\u202f377,5|1'377.5|12", [1377.5, 1377.5, 12]),
        ("2,5|1,377|0,25", [2.5, 1.377, 0.25]),
        ("85%|7,5 %|57%|0.5", [0.85, 0.075, 0.57, 0.5]),
    ],
)
def test_numbers_as_a_spreadsheet_shows_them(read, cells, values):
    content = table(("s1", "s2", "score"), *((LEFT, RIGHT, cell) for cell in cells.split("|")))
    assert read(content).examples.labels == values


def test_per_cent_signs_must_not_be_mixed_with_plain_numbers(read):
    with pytest.raises(InputError, match="line 3: the label '40' has no per cent sign"):
        read(table(("s1", "s2", "score"), (LEFT, RIGHT, "85%"), (LEFT, RIGHT, "40")))
