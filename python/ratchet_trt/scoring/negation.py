"""What denies or doubts a mention in an English report, and how far that reaches."""

from __future__ import annotations

import re
from collections.abc import Iterator

from .words import any_of

_SEEN = (
    r"(?:seen|identified|present|visible|visuali[sz]ed|evident|appreciated|demonstrated|detected"
    r"|observed|noted|apparent|found)"
)
_DASH = r"(?:[\u2013\u2014]|--+|(?<=\s)-|-(?=\s))"  # and not a hyphen

_CONTRACTION = re.compile(
    r"\b(ca|is|are|was|were|has|have|had|do|does|did|could|would)n['\u2019\u2018\u02bc\u00b4`]?t\b",
    re.IGNORECASE,
)
# How a form denies its label: "Pneumothorax: Not seen", "Effusion - none", "Edema? No".
_ANSWER_NO = re.compile(
    r"(?<=[\w)])[ \t]*(?:(?:[:=?,(\u2013\u2014-]|\n[ \t]*-)\s*){1,2}"
    rf"(?:(?:(?:none|nil)(?: \w+ly| significant| definite)?|no|negative|neg|absent"
    rf"|no (?:evidence|signs?))(?: (?:is )?{_SEEN})?|not(?: \w+ly)? {_SEEN})\b"
    r"(?=[ \t]*(?:$|[.,;|)\n\u2022(]|(?-i:[A-Z])[\w ]{0,30}:|\d\W|[*-] |bilaterally"
    r"|on (?:this|either|the current)\b))",
    re.IGNORECASE,
)
# A line break ends a sentence only before a blank line, a capitalised word or a label.
_SENTENCE_END = re.compile(
    r"\.(?!\d)|[;!|]|(?<!:)\n(?=[ \t]*(?:\n|[A-Z][a-z]|\w[\w /]{0,30}:))|,(?= [A-Z][a-z]+:)"
)
_LIST_MARKER = re.compile(
    r"(?<![^\s,:])(?:[(\[]?(?:\d\d?|[a-hA-H]|[ivx]{1,4}|[IVX]{1,4})[)\]](?! ?(?:n?or\b|,))"
    r"|#\d\d?|\d\d?[:/-](?= )|\*)|[\u2022\u00b7\u2023\u25a0-\u25ff]|\n[ \t]*[\u2013\u2014>+-]"
)
_LEADS_INTO_LIST = re.compile(r"\b(?:no|without|of|for|following)[:\s]*$", re.IGNORECASE)
# Neither a negation nor a doubt reaches across these.
_CLAUSE_BREAK = re.compile(
    r"\b(?:but|however|although|though|except|(?:apart|aside) from|other than|otherwise"
    r"|(?<!: )(?=there (?:is|are|has)\b))\b"
    r"|,(?= (?:with|and the|the|mild|moderate|stable|unchanged|persistent)\b)"
    r"|,(?= (?:small|large|minimal|trace) (?:left|right|bilateral)\b)"
    r"|,(?=(?: (?!or\b)\w+){1,6} in (?:place|situ)\b)"
)
# What follows these is the circumstance, and not what is denied.
_CIRCUMSTANCE = r"(?<!the )following|after|since|despite|in spite of|status post|s/p|in the setting"
_REACH_END = re.compile(rf"\b(?:{_CIRCUMSTANCE})\b(?!.*\bor\b)|\u2014")
# A device is often only the place or the cause of what is denied.
_REACH_END_AT_DEVICE = re.compile(
    r"\b(?:post|with|from|around|along|near|at|in(?! dwelling)|by|on|upon"
    r"|(?:due|related|secondary|adjacent) to"
    r"|(?:kink\w*|complications?|migration|malposition\w*) of)\b(?!.*\bor\b)"
)
# Advice, which says nothing of the image.
_HYPOTHETICAL = re.compile(r"\b(?:if (?!any\b)|\w+ may not be\b)[^,]*")
_NOT_ASSESSED = re.compile(r"\bnot assessed\b")
_OPEN_QUESTION = re.compile(r"(?<![^\n.]) ?Cannot exclude [^.\n]*\.")
# These only look like negations.
_STILL_THERE = any_of(
    r"(?:no|not|without)(?: \w+){0,2} (?:changed?|increased?|decreased?|worsening|improvement)"
    r"(?= in| of| since| from|$|,)"
    r"|(?:partial|incomplete|near|almost|not)\w*(?: complete\w*)? resol\w+"
)
_CANNOT_EXCLUDE = any_of(
    r"(?:cannot|can not|not|(?:difficult|hard|unable|impossible) to)"
    r"(?: \w+){0,2} (?:exclude|rule)d?"
)
_DENIED_BEFORE = any_of(
    r"no|not|nor|neither|without|w/o|neg(?:ative)? for|resolved"
    r"|(?:free|clear|clearing|absence|resolution|removal) of"
)
_DENIED_AFTER = re.compile(
    r"(?: ?[:\u2014]|(?: (?!(?:and|with|which|placement|insertion)\b)\w+){0,4}?)"
    rf" (?:(?:not|no longer)(?: \w+ly| well)? {_SEEN}"
    r"|resolved|cleared|removed|absent|ruled out)\b"
    r"|(?: is| are|:)? (?:excluded\b|removal\b|(?:negative|none|no)$)|: none\b"
    r"|(?:(?:,[\w ]+)*,? (?:or|and) )?(?:(?!with\b)[\w /()])*: none$"
)
_DOUBT = (
    r"may|might|could|possibl[ey]|probabl[ey]|likely|question\w*|suspect\w*|suspicio\w+|suggest\w*"
    r"|concern\w*|versus|vs|differential|equivocal|borderline|favou?r\w*|presum\w+|doubtful"
)
_DOUBT_BEFORE = any_of(_DOUBT)
_DOUBT_AFTER = re.compile(
    r"(?: \w+){0,3}? (?:versus|vs|doubtful|(?:is|are) (?:\w+ )?(?:possible|suspected|likely)"
    r"|may be present)\b| ?\?(?! yes)"
    rf"| ?[:\u2014] (?:{_DOUBT}|uncertain|indeterminate)(?: out)?$"
)


def sentences(text: str) -> Iterator[str]:
    """Each item of a list is one too."""
    text = _CONTRACTION.sub(_spelt_out, text.replace("\r\n", "\n"))
    for sentence in _SENTENCE_END.split(_ANSWER_NO.sub(": none;", text)):
        lead, *items = _LIST_MARKER.split(sentence)
        yield lead
        shared = lead if _LEADS_INTO_LIST.search(lead) else ""
        yield from (f"{shared} {item}" for item in items)


def clauses(sentence: str) -> list[str]:
    """In lower case, and without what is advice or only looks like a negation."""
    sentence = re.sub(_DASH, " \u2014 ", sentence.lower()).replace("-", " ")
    sentence = _CANNOT_EXCLUDE.sub("doubtful", " ".join(sentence.split()))
    parts = _CLAUSE_BREAK.split(_HYPOTHETICAL.sub("", _STILL_THERE.sub("stable", sentence)))
    return [part for part in parts if not _NOT_ASSESSED.search(part)]


def without_open_questions(text: str) -> str:
    return _OPEN_QUESTION.sub("", text)


def in_reach(before: str, is_device: bool) -> str:
    """The words before a mention, in its clause, that can bear on it."""
    before = _REACH_END.split(before)[-1]
    return _REACH_END_AT_DEVICE.split(before)[-1] if is_device else before


def is_denied(before: str, after: str) -> bool:
    return bool(_DENIED_BEFORE.search(before) or _DENIED_AFTER.match(after))


def is_doubted(before: str, after: str) -> bool:
    return bool(_DOUBT_BEFORE.search(before) or _DOUBT_AFTER.match(after))


def _spelt_out(contraction: re.Match[str]) -> str:
    verb = contraction[1]
    return f"{verb}nnot" if verb.lower() == "ca" else f"{verb} not"
