"""Cuts a whole report at its headings, so that the history is never taken for the findings."""

from __future__ import annotations

import itertools
import re

_ORGANS = r"lungs?|heart|cardi\w+|pleura\w*|mediastin\w+|hil(?:a|um)|bones?|tubes?|lines|devices?"
_VIEWS = (
    r"chest|thorax|cxr|ribs?|pa|ap|lat(?:eral)?|frontal|portable|bedside|upright|erect|supine"
    r"|semi|single|one|two|three|four|views?|radiographs?|x.?rays?|films?"
)
_EXAM = r"(?:exam(?:ination)?|study|procedure)s?"
_FINDINGS = r"findings?|fin[dings]{3,6}s"  # as they are mistyped
_IMPRESSION = r"i?mp[re]{1,4}s+[io]{1,2}ns?|conclusions?"

# Each kind of section, with its headings. The first kind that fits a heading wins.
_KINDS = {
    "request": (
        r"(?:(?:clinical|patient|medical|past|relevant|pertinent) ){0,2}"
        r"(?:history|hx|indications?|information|symptoms)(?: (?:for|of)(?: \w+){1,3})?"
        rf"|clinical(?: \w+)?|reasons?(?: for(?: \w+){{1,3}})?|(?:type of )?{_EXAM}|wet ?read"
    ),
    "method": r"(?:compar+i?si?ons?|reference(?! find))(?: \w+)?|technique",
    "impression": rf"(?:findings? ?(?:and|&|/) ?|final )?(?:{_IMPRESSION})|opinion|summary",
    "findings": rf"(?:reference )?(?:{_FINDINGS})",
    "closing": (
        r"recommendations?(?:\(s\))?|notifications?|(?:final )?addendum"
        r"|(?:electronically )?(?:signed|dictated|reported) by"
    ),
    "view": (
        rf"(?:\d )?(?:{_VIEWS})"
        rf"(?:[ ,()/&-]{{1,3}}(?:{_VIEWS}|{_EXAM}|and|of|the|on|\d+|_+)){{0,15}}\)?"
    ),
    "organ": rf"(?:{_ORGANS})(?:(?:/| and | & |, )\w+){{0,3}}",
}
_OWN_SECTION = "|".join(_KINDS[kind] for kind in _KINDS if kind not in ("view", "organ"))
_ANYWHERE = rf"{_FINDINGS}|{_IMPRESSION}|(?:clinical )?history|indications?|comparisons?|technique"
_DESCRIBES = (
    rf"\b(?:{_ORGANS}|pulmonary|aort\w+|pneumo\w+|effusions?|o?edema|opaci\w+|consolidation"
    r"|atelectasis|nodules?|mass|fractures?|catheters?|normal|clear|stable|unchanged)\b"
)
_LINE, _SENTENCE = r"^[ \t*#]*", r"(?:^|(?<=[.!?;] ))[ \t*#]*"
_CAPITALS = r"(?=(?-i:[A-Z]{2}))"
_COLON = r"[ \t*]*(?:(?<!\d):|:(?!\d))\**"  # but not that of 10:30
_HEADING = re.compile(
    rf"(?:{_SENTENCE}|\b{_CAPITALS})({_OWN_SECTION}){_COLON}"
    rf"|\b({_ANYWHERE})\s*:"
    rf"|{_SENTENCE}({_KINDS['view']}|{_KINDS['organ']}){_COLON}"
    rf"|{_LINE}({_OWN_SECTION}|{_KINDS['view']})(?:[ \t*]*$| +[-\u2013\u2014] )"
    # Any other label, unless it names something in the image or runs into a known heading.
    rf"|(?:{_LINE}|{_SENTENCE}{_CAPITALS})(?![^:\n]{{0,80}}(?:{_DESCRIBES}|(?:{_ANYWHERE})\s*:))"
    rf"([a-z]+(?:[ /&'-]{{1,3}}[a-z]+){{0,3}}){_COLON}",
    re.IGNORECASE | re.MULTILINE,
)
# MIMIC-CXR puts a wet read or an addendum, with headings of its own, above this banner.
_BANNER = re.compile(
    r"\A\W*(?:(?:wet ?read|(?:final )?addendum|provisional).*?)?final report\b:?"
    r"|^[ \t]*final report[ \t]*$",
    re.IGNORECASE | re.MULTILINE | re.DOTALL,
)
_ASKS = re.compile(
    r"^known\b|year.old|\b(?:(?<!not )(?<!t )rule out|r/o|(?:eval\w*|assess) for|history of)\b",
    re.IGNORECASE,
)
_PARAGRAPH_END = re.compile(r"\n\s*\n\s*")

_Part = tuple[str, str]  # a kind of section, and its text


def sections(report: str) -> tuple[str, str]:
    """The findings and the impression."""
    parts = _parts(_BANNER.sub("", re.sub("\r\n?", "\n", report)))
    findings, impression = (
        " ".join(text for kind, text in parts if kind == wanted and text)
        for wanted in ("findings", "impression")
    )
    return findings or _implied_findings(parts, bool(impression)), impression


def _parts(report: str) -> list[_Part]:
    kind, start, parts = "opening", 0, []
    for heading in _HEADING.finditer(report):
        found = _kind_of(next(filter(None, heading.groups())))
        is_subheading = found in ("view", "organ", "unknown") and kind in ("findings", "impression")
        if not is_subheading:
            parts.append((kind, report[start : heading.start()].strip()))
            kind, start = found, heading.start() if found == "organ" else heading.end()
    return [*parts, (kind, report[start:].strip())]


def _kind_of(heading: str) -> str:
    fitting = (kind for kind in _KINDS if re.fullmatch(_KINDS[kind], heading, re.IGNORECASE))
    return next(fitting, "unknown")


def _implied_findings(parts: list[_Part], has_impression: bool) -> str:
    """The findings of a report that has no heading for them."""
    body = list(itertools.takewhile(lambda part: part[0] not in ("impression", "closing"), parts))
    found = []
    for number, (kind, text) in enumerate(body, 1):
        is_last = number == len(body)
        if kind == "opening":  # before other sections it is a header, which may name the patient
            is_header = any(later not in ("view", "organ") for later, _ in body[1:])
            found += [] if is_header else [text]
        elif kind in ("view", "organ"):
            found += [text] if is_last or _describes(text) else []
        elif kind == "method":
            found += _after_method(text)
        elif is_last and not has_impression:  # or else it could be more of the history
            found += itertools.dropwhile(_ASKS.search, _PARAGRAPH_END.split(text)[1:])
    return " ".join(filter(None, found))


def _after_method(text: str) -> list[str]:
    """What follows a comparison or a technique, which take a sentence or a short paragraph."""
    first, *paragraphs = _PARAGRAPH_END.split(text)
    sentences = re.split(r"(?<=\.)\s+", first)[1:]
    rest = [*itertools.dropwhile(lambda sentence: not _describes(sentence), sentences), *paragraphs]
    return list(itertools.dropwhile(_ASKS.search, rest))


def _describes(text: str) -> bool:
    return bool(re.search(_DESCRIBES, text, re.IGNORECASE))
