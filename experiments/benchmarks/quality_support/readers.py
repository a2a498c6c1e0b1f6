"""Read the pinned files. Each reader gives its rows, each beside the document that it is from."""

import re
import tomllib
import zipfile
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Any

import pandas as pd
from defusedxml import ElementTree

from taskpick.spaces.catalog.entries import PinnedFile, catalog
from taskpick.spaces.catalog.fetch import data_folders, fetch_file, find_file

Row = dict[str, Any]
Rows = Iterable[tuple[Hashable, Row]]

PINS = tomllib.loads(Path(__file__).with_name("files.toml").read_text("utf-8"))
_WORD = re.compile(r"\w+|[^\w\s]")
_HALLMARKS = (
    "invasion", "immune_escape", "energetics", "immortality", "growth_suppressors",
    "genome_instability", "angiogenesis", "cell_death", "proliferation", "inflammation",
)  # fmt: skip


def _path(name: str, split: str = "train") -> Path:
    if name in PINS:
        pin = {key: PINS[name][key] for key in ("path", "url", "size", "sha256")}
        file = PinnedFile(**pin, rows=0)
    else:
        file = catalog()[name].files[split]
    return find_file(file) or fetch_file(file, data_folders()[-1])


def _table(name: str, split: str = "train", **how: Any) -> pd.DataFrame:
    path = _path(name, split)
    if path.suffix == ".jsonl":
        return pd.read_json(path, lines=True, dtype=False)
    tabs = {} if path.suffix == ".csv" else {"sep": "\t", "quoting": 3}
    return pd.read_csv(path, dtype=str, keep_default_na=False, **tabs, **how)


def _texts(texts: pd.Series, labels: Iterable[Any], documents: Any = None) -> Rows:
    rows = ({"text": t.strip(), "label": label} for t, label in zip(texts, labels, strict=True))
    return zip(texts if documents is None else documents, rows, strict=True)


def _pairs(table: pd.DataFrame, first: Any, second: Any, label: Any, document: Any) -> Rows:
    rows = table[[first, second, label]].set_axis(["sentence1", "sentence2", "label"], axis=1)
    return zip(table[document], rows.to_dict("records"), strict=True)


def _commonest(table: pd.DataFrame, column: str, count: int) -> pd.DataFrame:
    return table[table[column].isin(table[column].value_counts().index[:count])]


def _tagged(text: str, spans: Iterable[tuple[int, int, str]]) -> Row:
    """Of spans that overlap, the longer is kept."""
    words = list(_WORD.finditer(text))
    tags = ["O"] * len(words)
    for start, end, name in sorted(spans, key=lambda span: span[0] - span[1]):
        inside = [i for i, word in enumerate(words) if word.start() < end and word.end() > start]
        if all(tags[i] == "O" for i in inside):
            for i in inside:
                tags[i] = f"{'B' if i == inside[0] else 'I'}-{name}"
    return {"tokens": [word[0] for word in words], "tags": tags}


def symptoms() -> Rows:
    table = _table("symptom2disease")
    return _texts(table.text, table.label)


def screening(review: str) -> Rows:
    table = _table(review).query("abstract != ''")
    labels = table.label_abstract_screening.map({"0": "exclude", "1": "include"})
    return _texts(table.title + " " + table.abstract, labels)


def russian_complaints() -> Rows:
    table = _commonest(_table("rumed_top3"), "code", 10)
    return _texts(table.symptoms, table.code)


def note_sections() -> Rows:
    table = _table("mts_dialog")
    return _texts(table.section_text, table.section_header)


def whole_notes() -> Rows:
    table = _table("mtsamples")
    names = {"1": "surgery", "2": "records", "3": "internal_medicine", "4": "other"}
    # Each note runs on into keywords in lower case, of which the first names its specialty.
    notes = table.text.str.replace(r"(?s)NOTE\W*These\s*transcribed.*", "", regex=True)
    notes = notes.str.extract(r"(?s)^(.*[A-Z][^A-Z.]*\.)", expand=False).fillna("")
    return _texts(notes, table.label.map(names))


def chinese_questions() -> Rows:
    table = _commonest(_table("chinese_dialogues", encoding="gb18030"), "department", 7)
    return _texts(table.title + " " + table.ask, table.department, table.title)


def healthver() -> Rows:
    table = pd.concat([_table("healthver", split) for split in ("dev", "test")])
    return _pairs(table, "evidence", "claim", "label", "question")


def negex() -> Rows:
    table = _table("negex", "test")
    return _pairs(table, "sentence", "Condition", table.columns[3], "sentence")


def russian_yes_no() -> Rows:
    return _pairs(_table("rumed_danet"), "context", "question", "answer", "context")


def clinifact() -> Rows:
    table = _table("clinifact")
    table["label"] = table.label.map({"0": "inconclusive", "1": "evidence", "2": "no_information"})
    return _pairs(table, "article_abstract", "claim", "label", "nctId")


def japanese_entailment() -> Rows:
    table = _table("jsick")
    return _pairs(table, "sentence_A_Ja", "sentence_B_Ja", "entailment_label_Ja", "sentence_A_Ja")


def question_pairs() -> Rows:
    table = _table("mqp", header=None)
    table[3] = table[3].map({"0": "different", "1": "same"})
    return _pairs(table, 1, 2, 3, 1)


def scifact() -> Rows:
    table = pd.concat([_table("scifact", split) for split in ("train", "dev")])
    return _pairs(table, "sentence1", "sentence2", "entailment", "sentence1")


def _psytar(sheet: str) -> pd.DataFrame:
    table = pd.read_excel(_path("psytar"), sheet, engine="calamine")
    return table[table.sentences.map(type) == str]  # noqa: E721


def review_topics() -> Rows:
    table = _psytar("Sentence_Labeling")
    marks = table[["ADR", "WD", "EF", "INF", "SSI", "DI"]] == 1
    return _texts(table.sentences, [[*marks.columns[row]] for row in marks.values], table.drug_id)


def hallmarks() -> Rows:
    """The file has a line for each sentence, whose labels read `0_0,1_1,...`."""
    table = _table("hallmarks")
    for abstract, part in table.groupby(table["index"].str.split("_").str[0]):
        found = {int(number) for number in re.findall(r"(\d)_1", ",".join(part.labels))}
        labels = sorted(_HALLMARKS[number] for number in found)
        yield abstract, {"text": " ".join(part.sentence), "label": labels}


def _common_sets(sets: Iterable[Iterable[str]], count: int, never: set[str]) -> list[list[str]]:
    sets = [sorted(set(names) - never) for names in sets]
    kept = dict(Counter(name for names in sets for name in names).most_common(count))
    return [[name for name in names if name in kept] for names in sets]


def chest_reports() -> Rows:
    table = _table("open_i").query("findings != '' and Problems != 'No Indexing'")
    labels = _common_sets(table.Problems.str.split(";"), 15, never={"normal"})
    return _texts(table.findings + " " + table.impression, labels)


def vaccine_concerns() -> Rows:
    table = _table("caves")
    return _texts(table.text, _common_sets(table.labels.str.split(), 10, never={"none"}))


def russian_spans() -> Rows:
    for row in _table("rumed_ner").itertuples():
        yield row.idx.partition("_")[0], {"tokens": row.tokens, "tags": row.ner_tags}


def russian_topics() -> Rows:
    """A sentence's classes are the types of its spans."""
    for review, row in russian_spans():
        labels = sorted({tag[2:] for tag in row["tags"] if tag != "O"})
        yield review, {"text": " ".join(row["tokens"]), "label": labels}


def science_spans() -> Rows:
    for block in _path("crossner").read_text("utf-8").strip().split("\n\n"):
        tokens, tags = zip(*(line.split("\t") for line in block.split("\n")), strict=True)
        yield block, {"tokens": list(tokens), "tags": list(tags)}


def review_spans() -> Rows:
    """Mentions have no offsets, so a sentence is left out unless it holds each word for word."""
    mentions = defaultdict(list)
    for name in ("ADR", "WD", "SSI"):
        for row in _psytar(f"{name}_Identified").to_dict("records"):
            cells = (cell for key, cell in row.items() if str(key).startswith(name))
            found = [(cell.strip(), name) for cell in cells if isinstance(cell, str)]
            mentions[row["drug_id"].lower(), row["sentence_index"]] += found
    for row in _psytar("Sentence_Labeling").itertuples():
        wanted = mentions[row.drug_id.lower(), row.sentence_index]
        places = [(re.search(re.escape(text), row.sentences, re.I), name) for text, name in wanted]
        if all(place for place, _ in places):
            yield row.drug_id, _tagged(row.sentences, [(*at.span(), name) for at, name in places])


def drug_documents() -> Rows:
    """Whole documents. Of a mention in several pieces, the first is tagged."""
    with zipfile.ZipFile(_path("ddi")) as archive:
        for name in sorted(archive.namelist()):
            if not (name.startswith("DDICorpus/Train/") and name.endswith(".xml")):
                continue
            text, spans = "", []
            for sentence in ElementTree.fromstring(archive.read(name)):
                for entity in sentence.iter("entity"):
                    start, last = map(int, entity.get("charOffset").split(";")[0].split("-"))
                    spans.append((len(text) + start, len(text) + last + 1, entity.get("type")))
                text += sentence.get("text") + " "
            yield name, _tagged(text, spans)
