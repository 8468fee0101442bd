"""Reads CheXpert's 14 observations from an English report, by rules, and from MeSH tags."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from enum import Enum
from functools import lru_cache


class Mention(Enum):
    """In order of precedence, where a report mentions an observation more than once."""

    POSITIVE = "positive"
    UNCERTAIN = "uncertain"
    NEGATIVE = "negative"

    @property
    def asserted(self) -> bool:
        return self is not Mention.NEGATIVE


def _any_of(alternatives: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{alternatives})\b")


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

_NAMES = {name: _any_of(words) for name, (words, _) in _VOCABULARY.items()}
_TAGS = {
    name: re.compile(rf"(?:^|,)\s*(?:{name}|{tags})", re.IGNORECASE)
    for name, (_, tags) in _VOCABULARY.items()
}

# These two are mostly told by the size of an organ: "the heart is mildly enlarged".
_ORGANS = {
    "Cardiomegaly": _any_of(
        r"heart(?! failure| border)|cardiac (?:silhouette|size|shadow|contour)s?"
        r"|cardiac(?= and mediastinal)"
    ),
    "Enlarged Cardiomediastinum": _any_of(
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
_ANOTHER_SUBJECT = _any_of(r"with|aorta|lungs?|arter\w+|hil(?:a|um)|there|lymph")

# A line break ends a sentence only before a blank line, a bullet or a capitalised word.
_SENTENCE_END = re.compile(r"\.(?!\d)|[;!]|\n(?=[ \t]*(?:[\n*•-]|[A-Z][a-z]))")
# Neither a negation nor a doubt reaches across these.
_CLAUSE_BREAK = re.compile(
    r"\b(?:but|however|although|though|except|(?:apart|aside) from|other than|otherwise"
    r"|(?=there (?:is|are|has)\b))\b"
    r"|,(?= (?:with|and the|the|mild|moderate|stable|unchanged|persistent)\b)"
    r"|,(?= (?:small|large|minimal|trace) (?:left|right|bilateral)\b)"
)
# Advice, which says nothing of the image.
_HYPOTHETICAL = re.compile(r"\b(?:if (?!any\b)|\w+ may not be\b)[^,]*")
# These only look like negations.
_STILL_THERE = _any_of(
    r"(?:no|not|without)(?: \w+){0,2} (?:changed?|increased?|decreased?|worsening|improvement)"
    r"(?= in| of| since| from|$|,)"
    r"|(?:partial|incomplete|near|almost|not)\w*(?: complete\w*)? resol\w+"
)
_DENIED_BEFORE = _any_of(
    r"no|not|nor|neither|without|negative for|resolved"
    r"|(?:free|clear|clearing|absence|resolution|removal) of"
)
_DENIED_AFTER = re.compile(
    r"(?: (?!and\b|with\b|which\b)\w+){0,4}? (?:(?:not|no longer)(?: \w+ly| well)?"
    r" (?:seen|identified|present|visible|visualized|evident|appreciated|demonstrated)"
    r"|resolved|cleared|removed|absent|ruled out)\b"
    r"|(?: is| are)? excluded\b|: ?(?:none|no|absent)\b"
)
_CANNOT_EXCLUDE = _any_of(r"(?:cannot|can not|not|difficult to)(?: \w+){0,2} (?:exclude|rule)d?")
_DOUBT_BEFORE = _any_of(
    r"may|might|could|possibl[ey]|probabl[ey]|likely|question\w*|suspect\w*|suspicio\w+|suggest\w*"
    r"|concern\w*|versus|vs|differential|equivocal|borderline|favou?r\w*|presum\w+|doubtful"
)
_DOUBT_AFTER = re.compile(
    r"(?: \w+){0,3}? (?:versus|vs|doubtful|(?:is|are) (?:\w+ )?(?:possible|suspected|likely)"
    r"|may be present)\b| ?\?"
)


def read_observations(text: str) -> dict[str, Mention]:
    """What a report or a sentence says of each observation that it mentions.

    "No Finding" is positive where there is text and it asserts nothing but support devices.
    """
    found = [pair for sentence in _SENTENCE_END.split(text) for pair in _read(sentence)]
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
    sentence = " ".join(sentence.lower().replace("-", " ").split())
    sentence = _STILL_THERE.sub("stable", _CANNOT_EXCLUDE.sub("doubtful", sentence))
    clauses = _CLAUSE_BREAK.split(_HYPOTHETICAL.sub("", sentence))
    return tuple(pair for clause in clauses for pair in _read_clause(clause))


def _read_clause(clause: str) -> Iterator[tuple[str, Mention]]:
    for name, pattern in _NAMES.items():
        for match in pattern.finditer(clause):
            yield name, _in_context(clause[: match.start()], clause[match.end() :])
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
    return _in_context(after[: size.end()], "") if size["large"] else Mention.NEGATIVE


def _in_context(before: str, after: str) -> Mention:
    if _DENIED_BEFORE.search(before) or _DENIED_AFTER.match(after):
        return Mention.NEGATIVE
    if _DOUBT_BEFORE.search(before) or _DOUBT_AFTER.match(after):
        return Mention.UNCERTAIN
    return Mention.POSITIVE
