"""What a model made of each finding in each study, beside the truth."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .. import _engine
from ..convert.findings import ABSENT, PRESENT, UNCERTAIN
from ..data import Study
from ..data.dicom_folder import read_dicom_header
from ..data.findings import FINDINGS, finding_named
from ..data.truth import known_findings
from ..report import Report

TRAITS = ("sex", "age", "view", "device")
UNKNOWN = "not known"
_STATES = {"absent": ABSENT, "uncertain": UNCERTAIN, "present": PRESENT}
_STANCES = {"denied": ABSENT, "doubted": UNCERTAIN, "asserted": PRESENT}
_AGE_BANDS = {18: "under 18", 40: "18 to 39", 60: "40 to 59", 80: "60 to 79", 200: "80 and over"}
_PER_YEAR = {"D": 365, "W": 52, "M": 12}


@dataclass(frozen=True)
class Outcomes:
    """Each array is [studies, findings]. A report is added, and then let go."""

    studies: Sequence[Study]
    names: Sequence[str]
    truth: NDArray[np.float32]  # NaN where it is unknown
    probabilities: NDArray[np.float64]  # NaN in a model that only writes
    states: NDArray[np.int8]  # by the text in such a model, and -1 in a study that failed
    is_denied: NDArray[np.bool_]  # by the text
    box_hits: NDArray[np.float32]  # NaN where no box was drawn
    is_unsuited: NDArray[np.bool_]  # [studies]: nothing could be ruled out
    groups: list[dict[str, str]]  # of each study, by trait

    @classmethod
    def awaiting(cls, studies: Sequence[Study], observations: Sequence[str]) -> Outcomes:
        names = observations or FINDINGS
        shape = (len(studies), len(names))
        return cls(
            studies,
            names,
            truth=known_findings(studies, [finding_named(name) or name for name in names]),
            probabilities=np.full(shape, np.nan),
            states=np.full(shape, -1, np.int8),
            is_denied=np.zeros(shape, bool),
            box_hits=np.full(shape, np.nan, np.float32),
            is_unsuited=np.zeros(len(studies), bool),
            groups=[dict.fromkeys(TRAITS, UNKNOWN) for _ in studies],
        )

    @property
    def is_known(self) -> NDArray[np.bool_]:
        return np.isfinite(self.truth) & (self.states >= 0)

    def add(self, index: int, report: Report) -> None:
        """`report` is of the study's images, in their order."""
        study, claims = self.studies[index], _engine.read_claims(report.text)
        denied = [claim.subject for claim in claims if claim.stance == "denied"]
        for column, name in enumerate(finding_named(name) or name for name in self.names):
            at = index, column
            self.is_denied[at] = any(_engine.covers(subject, name) for subject in denied)
            said = [_STANCES[claim.stance] for claim in claims if claim.subject == name]
            self.states[at] = max(said, default=ABSENT if self.is_denied[at] else UNCERTAIN)
            if report.observations:
                seen = report.observations[column]
                self.probabilities[at], self.states[at] = seen.probability, _STATES[seen.state]
                x, y = np.reshape(seen.box, (2, 2)).mean(axis=0)
                if boxes := [m.box for m in study.images[seen.image].marks if m.finding == name]:
                    self.box_hits[at] = any(a <= x <= c and b <= y <= d for a, b, c, d in boxes)
        self.is_unsuited[index] = any(w.code == "nothing_ruled_out" for w in report.warnings)
        read = [image for image, view in zip(study.images, report.views, strict=True) if view.grid]
        headers = (read_dicom_header(image.path) for image in read)
        self.groups[index] = _groups([study.traits, *(h.traits for h in headers if h)])


def _groups(sources: Sequence[dict[str, str]]) -> dict[str, str]:
    """The table's word counts before a header's, and a frontal view before a lateral one."""
    given = {trait: [each[trait] for each in sources if each.get(trait)] for trait in TRAITS}
    views = [view.upper() for view in given["view"]]
    sex = next(iter(given["sex"]), "").upper()[:1]
    return {
        "sex": {"F": "female", "W": "female", "M": "male", "O": "other"}.get(sex, UNKNOWN),
        "age": _age_band(next(iter(given["age"]), "")),
        "view": next((view for view in views if view in ("PA", "AP")), next(iter(views), UNKNOWN)),
        "device": next(iter(given["device"]), UNKNOWN),
    }


def _age_band(age: str) -> str:
    match = re.match(r"(\d{1,3})(?!\d)(?:[.,]\d+)? ?([DWM]?)", age.upper())
    years = int(match[1]) / _PER_YEAR.get(match[2], 1) if match else np.inf
    return next((band for end, band in _AGE_BANDS.items() if years < end), UNKNOWN)
