"""Lists the feature groups by their names in the spec."""

from taskpick.spaces.spec.ensemble import GroupName
from taskpick.trainers.features.domain import Domain
from taskpick.trainers.features.group import FeatureGroup
from taskpick.trainers.features.medication.instruction import Medication
from taskpick.trainers.features.phrasal import Phrasal
from taskpick.trainers.features.tfidf import Tfidf

GROUPS: dict[GroupName, type[FeatureGroup]] = {
    "tfidf": Tfidf,
    "medication": Medication,
    "domain": Domain,
    "phrasal": Phrasal,
}
