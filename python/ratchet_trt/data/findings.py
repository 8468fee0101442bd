"""The findings that have a fixed name, and how tables and MeSH tags spell them."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable

# For each name: its other spellings as a column, and how its MeSH tags begin.
_SPELLINGS = {
    "atelectasis": ((), r"pulmonary atelectasis"),
    "cardiomegaly": ((), r"cardiac shadow/enlarged"),
    "consolidation": (("airspace_disease",), r"infiltrate"),
    "edema": (("oedema", "pulmonary_edema"), r"pulmonary congestion|heart failure"),
    "effusion": (("pleural_effusion",), None),
    "mass": ((), None),
    "nodule": ((), None),
    "pneumothorax": ((), r"(?:hydro|hemo)pneumothorax"),
    "opacity": (("lung_opacity",), None),
    "low_lung_volumes": (("hypoinflation",), r"lung/hypoinflation"),
    "hyperexpansion": (("hyperinflation",), r"lung/hyperdistention"),
    "tortuous_aorta": ((), r"aorta(?:, thoracic)?/tortuous"),
    "emphysema": ((), r"pulmonary emphysema|pulmonary disease, chronic obstructive"),
    "infiltration": ((), r"infiltrate"),
    "pneumonia": ((), None),
    "fibrosis": ((), r"pulmonary fibrosis|cicatrix"),
    "pleural_thickening": (("pleural_other",), r"thickening/.*(?:pleura|fissure)"),
    "hernia": ((), None),
    "granuloma": ((), r"calcified granuloma|granulomatous disease"),
    "fracture": ((), r"fractures"),
    "support_devices": ((), r"catheters|tube, inserted|(?:implanted )?medical device|stents"),
    "lung_lesion": ((), None),
    "enlarged_cardiomediastinum": ((), r"mediastinum/.*(?:prominent|enlarged|large|widened)"),
}
FINDINGS = tuple(_SPELLINGS)
KINDS_OF_OPACITY = (
    *("atelectasis", "consolidation", "edema", "infiltration", "mass", "nodule", "pneumonia"),
)
_BY_GRAVITY = (
    *("cardiomegaly", "atelectasis", "opacity", "infiltration", "fracture", "nodule"),
    *("lung_lesion", "mass", "effusion", "pneumonia", "consolidation", "edema", "pneumothorax"),
)

_NAMES = {
    spelling.replace("_", ""): name
    for name, (others, _) in _SPELLINGS.items()
    for spelling in (name, *others)
}
_TAGS = {
    name: re.compile(
        rf"(?:{'|'.join(filter(None, (name, *others, tags))).replace('_', '[ _]')})\b", re.I
    )
    for name, (others, tags) in _SPELLINGS.items()
}


def finding_named(column: str, others: Iterable[str] = ()) -> str | None:
    """Its fixed name, or else the one of `others` that it spells."""
    key = column_key(column)
    return _NAMES.get(key) or next((name for name in others if column_key(name) == key), None)


@functools.cache
def column_key(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def gravity_of(name: str) -> int:
    """Higher for what is more urgent, and 0 for what can wait. An unknown finding may not."""
    known = finding_named(name)
    return _BY_GRAVITY.index(known) + 1 if known in _BY_GRAVITY else int(known is None)


def tagged_findings(tags: Iterable[str]) -> set[str]:
    """The findings among tags such as "Pleural Effusion/left/small"."""
    return {name for tag in tags for name, pattern in _TAGS.items() if pattern.match(tag.strip())}
