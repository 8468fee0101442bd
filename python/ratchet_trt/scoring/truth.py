"""The observations that a study truly has, and those that a report asserts."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..data import Study
from ..report import Report
from . import negation, tallies
from .observations import NO_FINDING, OBSERVATIONS, asserted_observations, tagged_observations

Sections = tuple[str, str]  # the findings and the impression


@dataclass(frozen=True)
class ObservationScore:
    precision: float
    recall: float
    f1: float
    positives: int  # the studies that truly have it


def sections_of(report: Report) -> Sections:
    """A model that writes no sections writes findings."""
    return report.text if report.findings is None else report.findings, report.impression or ""


def has_usable_tags(studies: Sequence[Study]) -> bool:
    """Whether there are tags, and these name observations and not, say, wards."""
    return tagged_observations(tag for study in studies for tag in study.tags or ()) != {NO_FINDING}


def true_observations(studies: Sequence[Study]) -> tallies.Array:
    """Indicators from a study's tags, or from its report: no tags may mean that nobody looked."""
    by_tags = has_usable_tags(studies)
    return tallies.indicators(
        [
            tagged_observations(study.tags)
            if by_tags and study.tags
            else asserted_observations(f"{study.findings}\n\n{study.impression}")
            for study in studies
        ]
    )


def read_reports(reports: Sequence[Sections], with_open_questions: bool = False) -> tallies.Array:
    """A model writes "cannot exclude" of all that it could not rule out, which asserts nothing."""
    texts: Iterable[str] = ("\n\n".join(report) for report in reports)
    if not with_open_questions:
        texts = map(negation.without_open_questions, texts)
    return tallies.indicators(list(map(asserted_observations, texts)))


def observation_scores(totals: tallies.Array) -> dict[str, ObservationScore]:
    scores = tallies.precision_recall_f1(totals).tolist()
    return {
        name: ObservationScore(precision, recall, f1, round(true))
        for name, (precision, recall, f1), true in zip(
            OBSERVATIONS, scores, totals[:, 2].tolist(), strict=True
        )
    }
