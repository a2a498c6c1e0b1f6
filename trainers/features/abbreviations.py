"""Expands clinical abbreviations to their long forms."""

import re
from collections.abc import Mapping

from taskpick.trainers.features.words import STOP_WORDS, words

_COMMON = {
    "abd": "abdominal",
    "afib": "atrial fibrillation",
    "aki": "acute kidney injury",
    "bmi": "body mass index",
    "bp": "blood pressure",
    "cabg": "coronary artery bypass graft",
    "cad": "coronary artery disease",
    "cbc": "complete blood count",
    "chf": "congestive heart failure",
    "ckd": "chronic kidney disease",
    "copd": "chronic obstructive pulmonary disease",
    "cva": "stroke",
    "cxr": "chest x ray",
    "dm": "diabetes mellitus",
    "dvt": "deep vein thrombosis",
    "dx": "diagnosis",
    "ecg": "electrocardiogram",
    "ekg": "electrocardiogram",
    "fx": "fracture",
    "gerd": "gastroesophageal reflux disease",
    "gi": "gastrointestinal",
    "htn": "hypertension",
    "hx": "history",
    "mi": "myocardial infarction",
    "nkda": "no known drug allergies",
    "po": "by mouth",
    "prn": "as needed",
    "pt": "patient",
    "rx": "prescription",
    "sob": "shortness of breath",
    "sx": "symptoms",
    "tia": "transient ischemic attack",
    "tx": "treatment",
    "uri": "upper respiratory infection",
    "uti": "urinary tract infection",
    "wnl": "within normal limits",
}
_CAPITALS = re.compile(r"\b[A-Z]{2,6}\b")


def abbreviations_in(text: str, other: str) -> dict[str, list[str]]:
    """Find the words in capitals that are the initials of a run of words in either text."""
    found = {}
    for tokens in (words(other), words(text)):
        for run in ([word for word in tokens if word not in STOP_WORDS], tokens):
            initials = "".join(word[0] for word in run)
            for short in map(str.lower, _CAPITALS.findall(text)):
                start = initials.find(short)
                if start >= 0 and short not in run[start : start + len(short)]:
                    found[short] = run[start : start + len(short)]
    return found


def spell_out(text: str, long_forms: Mapping[str, list[str]]) -> list[str]:
    """Expand the text's words. A long form in the pair beats the usual one: PT may be therapy."""
    return [
        part
        for word in words(text)
        for part in long_forms.get(word) or _COMMON.get(word, word).split()
    ]
