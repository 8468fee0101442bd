"""Reads CheXpert's 14 observations from an English report, by rules, and from MeSH tags."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from enum import Enum
from functools import lru_cache

from . import negation
from .words import any_of


class Mention(Enum):
    """In order of precedence, where a report mentions an observation more than once."""

    POSITIVE = "positive"
    UNCERTAIN = "uncertain"
    NEGATIVE = "negative"

    @property
    def asserted(self) -> bool:
        return self is not Mention.NEGATIVE


NO_FINDING, SUPPORT_DEVICES = "No Finding", "Support Devices"

# For each observation: the words that name it in a report, and how its tags begin.
_VOCABULARY = {
    "Enlarged Cardiomediastinum": (
        r"mediastinal (?:widening|enlargement|prominence)",
        r"mediastinum/.*(?:prominent|enlarged|large|widened)",
    ),
    "Cardiomegaly": (
        r"cardiomegaly|cardiac enlargement|increased? (?:in )?heart size",
        r"cardiomegaly",
    ),
    "Lung Opacity": (r"opacit(?:y|ies)|opacifi\w+", r"opacity"),
    "Lung Lesion": (
        r"nodules?|mass(?! effect)|masses|tumou?rs?|neoplasms?|carcinoma"
        r"|(?:lung|pulmonary|cavitary) lesions?",
        r"nodule|mass\b",
    ),
    "Edema": (
        r"(?<!tissue )o?edema|congest(?:ion|ed|ive)|heart failure|chf"
        r"|vascular (?:prominence|redistribution)",
        r"pulmonary (?:edema|congestion)|heart failure",
    ),
    "Consolidation": (
        r"consolidat\w+|infiltrates?|air ?space (?:disease|process)",
        r"airspace disease|infiltrate",
    ),
    "Pneumonia": (r"(?:broncho)?pneumonias?|infectious process", r"pneumonia"),
    "Atelectasis": (
        r"atelecta\w+|(?:lobe|lobar|lung) collapse|collapsed? (?:\w+ ){0,6}(?:lobes?|lung)",
        r"pulmonary atelectasis",
    ),
    "Pneumothorax": (r"\w*pneumothora(?:x|ces|xes)", r"(?:hydro|hemo)pneumothorax"),
    "Pleural Effusion": (
        r"(?<!pericardial )(?<!joint )effusions?|pleural fluid",
        r"(?:pleural )?effusion",
    ),
    "Pleural Other": (
        r"pleural(?: parenchymal)? (?:thickening|scar\w*|plaques?)|fibrothorax"
        r"|thickening (?:of|in|along) the (?:\w+ ){0,2}(?:pleura|fissure)",
        r"thickening/.*(?:pleura|fissure)",
    ),
    "Fracture": (r"fractur\w+", r"fracture"),
    SUPPORT_DEVICES: (
        r"catheters?|tubes?|picc|pacemakers?|pacer|defibrillator|a?icd|stents?|(?:medi)?port"
        r"|(?:central|venous|jugular|subclavian|ij) lines?|tracheostomy|devices?|\w*stimulator"
        r"|prosthetic (?:\w+ )?valve|valve (?:prosthesis|replacement)",
        r"catheters|tube, inserted|implanted medical device|medical device|stents",
    ),
}
OBSERVATIONS = (NO_FINDING, *_VOCABULARY)

_NAMES = {name: any_of(words) for name, (words, _) in _VOCABULARY.items()}
_TAGS = {
    name: re.compile(rf"(?:^|,)\s*(?:{name}|{tags})", re.IGNORECASE)
    for name, (_, tags) in _VOCABULARY.items()
}

# These two are mostly told by the size of an organ: "the heart is mildly enlarged".
_ORGANS = {
    "Cardiomegaly": any_of(
        r"heart(?! failure| border)|cardiac (?:silhouette|size|shadow|contour)s?"
        r"|cardiac(?= and mediastinal)"
    ),
    "Enlarged Cardiomediastinum": any_of(
        r"(?:cardio ?)?mediastin(?:um|al (?:silhouette|contour|width|shadow)s?)"
    ),
}
_LARGE_BEFORE = re.compile(
    r"\b(?:enlarged|large|widened|wide|prominent|borderline"
    r"|(?:enlargement|widening|prominence) of(?: the)?)(?: upper| superior)? $"
)
_SIZE = re.compile(
    r"\b(?:(?P<large>enlarged|enlargement|(?:large|widened|wide|prominent|increased)(?! \w+al\b)"
    r"|borderline(?! normal))|normal(?! (?:or|to) )|unremarkable)\b"
)
_ANOTHER_SUBJECT = any_of(r"with|aorta|lungs?|arter\w+|hil(?:a|um)|there|lymph")


def read_observations(text: str) -> dict[str, Mention]:
    """What a report or a sentence says of each observation that it mentions.

    "No Finding" is positive where there is text and it asserts nothing but support devices.
    """
    found = [pair for sentence in negation.sentences(text) for pair in _read(sentence)]
    mentions = {
        name: min((mention for other, mention in found if other == name), key=list(Mention).index)
        for name, _ in found
    }
    abnormal = {name for name, mention in mentions.items() if mention.asserted} - {SUPPORT_DEVICES}
    if re.search(r"\w", text) and not abnormal:
        mentions[NO_FINDING] = Mention.POSITIVE
    return mentions


def asserted_observations(text: str) -> set[str]:
    """The observations that a text gives as positive or uncertain."""
    return {name for name, mention in read_observations(text).items() if mention.asserted}


def tagged_observations(tags: Iterable[str]) -> set[str]:
    """The observations among MeSH tags such as "Pleural Effusion/left/small", or by their names."""
    found = {name for tag in tags for name, pattern in _TAGS.items() if pattern.search(tag)}
    return found if found - {SUPPORT_DEVICES} else found | {NO_FINDING}


@lru_cache(maxsize=1 << 16)  # radiologists repeat their sentences
def _read(sentence: str) -> tuple[tuple[str, Mention], ...]:
    return tuple(pair for clause in negation.clauses(sentence) for pair in _read_clause(clause))


def _read_clause(clause: str) -> Iterator[tuple[str, Mention]]:
    for name, pattern in _NAMES.items():
        for match in pattern.finditer(clause):
            before, after = clause[: match.start()], clause[match.end() :]
            if pattern.search(after.partition(":")[2]):  # a label, as in "Effusion: no effusion"
                continue
            yield name, _in_context(before, after, is_device=name == SUPPORT_DEVICES)
    for name, pattern in _ORGANS.items():
        for match in pattern.finditer(clause):
            if mention := _size(clause[: match.start()], clause[match.end() :]):
                yield name, mention


def _size(before: str, after: str) -> Mention | None:
    """Whether the organ named between `before` and `after` is called large."""
    if _LARGE_BEFORE.search(before):
        return _in_context(before, after)
    if re.search(r"\bnormal (?:sized? )?$", before):
        return Mention.NEGATIVE
    size = _SIZE.search(_ANOTHER_SUBJECT.split(after)[0])
    if size is None:
        return None
    if not size["large"]:
        return Mention.NEGATIVE
    rest = after[size.end() :]
    return _in_context(after[: size.end()], rest if rest.startswith(":") else "")


def _in_context(before: str, after: str, is_device: bool = False) -> Mention:
    before = negation.in_reach(before, is_device)
    if negation.is_denied(before, after):
        return Mention.NEGATIVE
    return Mention.UNCERTAIN if negation.is_doubted(before, after) else Mention.POSITIVE
