"""Whatever says which patient or document a row belongs to is kept."""

import json

import pytest

from taskpick.spaces.reading.read import read_examples
from taskpick.spaces.spec.data import DataReference

SPACY = {"sentences": [{"tokens": [{"orth": "Take", "ner": "O"}, {"orth": "it", "ner": "U-x"}]}]}


def ids(path):
    return read_examples(DataReference(path=path), with_ids=True).examples.columns


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("Pt,text,label\n7,a b,x\n8,c d,\n9,e f,y\n", {"Pt": ["7", "9"]}),
        (
            "-DOCSTART- O\n\na B-x\n\nb O\n\n-DOCSTART- O\n\nc O\n",
            {"document": ["data.txt 1", "data.txt 1", "data.txt 2"]},
        ),
        (
            "# newdoc id = n1\na B-x\n\nb O\n\n# doc_id = n2\nc O\n",
            {"document": ["n1", "n1", "n2"]},
        ),
        (
            "patient,sentence,word,tag\n1,1,a,B-x\n1,1,b,O\n2,2,c,O\n2,2,d,O\n",
            {"patient": ["1", "2"], "sentence": ["1", "2"]},
        ),
        (json.dumps([{"id": 4, "paragraphs": [SPACY, SPACY]}]), {"document": ["4", "4"]}),
        (
            json.dumps({"text": "Take it", "spans": [[5, 7, "x"]], "meta": {"mrn": "m1"}}),
            {"meta.mrn": ["m1"]},
        ),
        (
            '<set><patient id="p1"><s label="x">a b</s><s label="y">c d</s></patient></set>',
            {"patient.id": ["p1", "p1"]},
        ),
        ("###7\nx\ta b\ny\tc d\n\n###8\nx\te f\n", {"document": ["7", "7", "8"]}),
        ("7|t|Take it\n7|a|Rest\n7\t5\t7\tit\tx\n", {"document": ["7", "7"]}),
    ],
)
def test_ids_are_kept(saved, content, expected):
    assert ids(saved(content)) == expected


def test_each_tagged_file_of_a_folder_is_a_document(saved, tmp_path):
    for number in "12":
        saved("a B-x\n\nb O\n", f"note{number}.conll")
    assert ids(tmp_path) == {"document": ["note1.conll"] * 2 + ["note2.conll"] * 2}
