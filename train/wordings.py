"""The report for given states of some findings.

A decoder that learns whole reports recites them, with their sides, sizes and denials, for images
that bear none of it out. These say what was judged, and no more.
"""

from __future__ import annotations

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from .. import _engine
from ..convert.findings import ABSENT, PRESENT, UNCERTAIN


@dataclass(frozen=True)
class Wording:
    noun: str
    assertions: tuple[str, ...]  # the first is the usual one
    is_side: bool = False  # a model reports it only if it sees it very well

    @classmethod
    def of(cls, noun: str, article: str = "", is_side: bool = False) -> Wording:
        return cls(noun, (f"There is {article}{noun}.", f"{article}{noun} is seen."), is_side)


WORDINGS = {
    "atelectasis": Wording.of("atelectasis"),
    "cardiomegaly": Wording("cardiomegaly", ("The heart is enlarged.", "There is cardiomegaly.")),
    "consolidation": Wording.of("consolidation"),
    "edema": Wording.of("pulmonary edema"),
    "effusion": Wording.of("pleural effusion", "a "),
    "mass": Wording.of("mass", "a "),
    "nodule": Wording.of("nodule", "a "),
    "pneumothorax": Wording.of("pneumothorax", "a "),
    "opacity": Wording.of("lung opacity", "a "),
    "low_lung_volumes": Wording("low lung volumes", ("There are low lung volumes.",)),
    "hyperexpansion": Wording("hyperexpansion", ("The lungs are hyperexpanded.",)),
    "tortuous_aorta": Wording("tortuous aorta", ("The aorta is tortuous.",)),
    "emphysema": Wording.of("emphysema"),
    "pneumonia": Wording.of("pneumonia", is_side=True),
    "fibrosis": Wording.of("fibrosis", is_side=True),
    "pleural_thickening": Wording.of("pleural thickening", is_side=True),
    "hernia": Wording.of("hernia", "a ", is_side=True),
    "granuloma": Wording.of("granuloma", "a ", is_side=True),
    "fracture": Wording.of("fracture", "a ", is_side=True),
    "support_devices": Wording.of("support device", "a ", is_side=True),
}
_NORMAL_HEART = ("The heart is normal in size.", "Heart size is normal.")
# To deny an opacity would deny each of its kinds, and a report need not deny what is harmless.
_DENIED = ("atelectasis", "consolidation", "edema", "effusion", "mass", "nodule", "pneumothorax")
_ALL_CLEAR = "No acute abnormality among the findings assessed."
_NO_VERDICT = "The study is indeterminate."
_USUAL_SHARE = 0.85  # beams and sampling need a decoder that knows another wording


@dataclass(frozen=True)
class Phrase:
    """A sentence or a part of one, with the space before it."""

    text: str
    finding: str | None = None


def is_grave(name: str) -> bool:
    """Whether it must be ruled out before a chest is called normal."""
    return _engine.covers("acute_disease", name)


def compose(
    states: Mapping[str, int], looks_abnormal: bool, rng: random.Random
) -> tuple[list[Phrase], list[Phrase]]:
    """The findings and the impression, in one order, so that a decoder cannot lose its place."""

    def one_of(sentences: Sequence[str], finding: str) -> Phrase:
        chosen = sentences[0] if rng.random() < _USUAL_SHARE else sentences[-1]
        return Phrase(f" {chosen[0].upper()}{chosen[1:]}", finding)

    present, uncertain, absent = (
        [name for name in states if states[name] == state] for state in (PRESENT, UNCERTAIN, ABSENT)
    )
    findings = [one_of(WORDINGS[name].assertions, name) for name in present]
    findings += _listed("Cannot exclude", uncertain)
    findings += [one_of(_NORMAL_HEART, "cardiomegaly")] if "cardiomegaly" in absent else []
    findings += _listed("No", [name for name in absent if name in _DENIED])
    findings.append(Phrase(f" {_not_assessed(states)}"))

    is_clear = any(map(is_grave, absent)) and not (looks_abnormal or any(map(is_grave, uncertain)))
    summary = [Phrase(f" {WORDINGS[name].noun.capitalize()}.", name) for name in present]
    return findings, summary or [Phrase(f" {_ALL_CLEAR if is_clear else _NO_VERDICT}")]


def _listed(opening: str, names: Sequence[str]) -> list[Phrase]:
    joints = [f" {opening}", *[","] * (len(names) - 2), " or"]
    ends = [""] * (len(names) - 1) + ["."]
    parts = zip(names, joints, ends, strict=False)
    return [Phrase(f"{joint} {WORDINGS[name].noun}{end}", name) for name, joint, end in parts]


def _not_assessed(judged: Mapping[str, int]) -> str:
    missing = [WORDINGS[name].noun for name in (*_DENIED, "cardiomegaly") if name not in judged]
    others = ["soft tissues"] if "fracture" in judged else ["bones", "soft tissues"]
    return f"{', '.join(missing + others).capitalize()} and all else were not assessed."
