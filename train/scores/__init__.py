"""The scores that choose a model during training. They take a moment and need only NumPy."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...data import Study
from ...scoring import tallies
from ...scoring.observations import Mention, read_observations
from ...scoring.truth import (
    ObservationScore,
    Sections,
    observation_scores,
    read_reports,
    true_observations,
)
from ...scoring.words import r2gen_clean

__all__ = ["Mention", "QuickScores", "quick_scores", "read_observations"]


@dataclass(frozen=True)
class QuickScores:
    bleu4: float
    finding_f1: float
    observations: dict[str, ObservationScore]
    distinct_reports: int


def quick_scores(studies: Sequence[Study], written: Sequence[Sections]) -> QuickScores:
    """BLEU-4 and distinct reports count the findings. Observations are read from both sections."""
    findings = [r2gen_clean(text) for text, _ in written]
    words = np.zeros(9)
    for study, text in zip(studies, findings, strict=True):
        if true := r2gen_clean(study.findings):
            words += tallies.bleu_tally(tallies.count_grams(text), tallies.count_grams(true))
    said = read_reports(written, with_open_questions=True)
    totals = tallies.observation_tally(said, true_observations(studies)).sum(0)
    return QuickScores(
        bleu4=float(tallies.bleu(words)[3]),
        finding_f1=float(tallies.finding_f1(totals)),
        observations=observation_scores(totals),
        distinct_reports=len(set(findings)),
    )
