"""The scores that choose a model during training. They take a moment and need only NumPy."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ratchet_trt.report import Report

from ..data import Study
from . import tallies
from .observations import NO_FINDING, OBSERVATIONS, asserted_observations, tagged_observations
from .words import r2gen_clean

Sections = tuple[str, str]  # the findings and the impression


@dataclass(frozen=True)
class ObservationScore:
    precision: float
    recall: float
    f1: float
    positives: int  # the studies that truly have it


@dataclass(frozen=True)
class QuickScores:
    bleu4: float
    finding_f1: float
    observations: dict[str, ObservationScore]
    distinct_reports: int


def sections_of(report: Report) -> Sections:
    """A model that writes no sections writes findings."""
    return report.text if report.findings is None else report.findings, report.impression or ""


def quick_scores(studies: Sequence[Study], written: Sequence[Sections]) -> QuickScores:
    """BLEU-4 and distinct reports count the findings. Observations are read from both sections."""
    findings = [r2gen_clean(text) for text, _ in written]
    words = np.zeros(9)
    for study, text in zip(studies, findings, strict=True):
        if true := r2gen_clean(study.findings):
            words += tallies.bleu_tally(tallies.count_grams(text), tallies.count_grams(true))
    totals = tallies.observation_tally(read_reports(written), true_observations(studies)).sum(0)
    return QuickScores(
        bleu4=float(tallies.bleu(words)[3]),
        finding_f1=float(tallies.finding_f1(totals)),
        observations=observation_scores(totals),
        distinct_reports=len(set(findings)),
    )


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


def read_reports(reports: Sequence[Sections]) -> tallies.Array:
    return tallies.indicators([asserted_observations("\n\n".join(report)) for report in reports])


def observation_scores(totals: tallies.Array) -> dict[str, ObservationScore]:
    scores = tallies.precision_recall_f1(totals).tolist()
    return {
        name: ObservationScore(precision, recall, f1, round(true))
        for name, (precision, recall, f1), true in zip(
            OBSERVATIONS, scores, totals[:, 2].tolist(), strict=True
        )
    }
