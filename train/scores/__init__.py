"""Scores written reports against true ones, without PyTorch."""

from .observations import (
    OBSERVATIONS,
    Mention,
    asserted_observations,
    read_observations,
    tagged_observations,
)
from .quick import ObservationScore, QuickScores, quick_scores
from .tallies import FINDINGS
from .words import r2gen_clean

__all__ = [
    "FINDINGS",
    "OBSERVATIONS",
    "Mention",
    "ObservationScore",
    "QuickScores",
    "asserted_observations",
    "quick_scores",
    "r2gen_clean",
    "read_observations",
    "tagged_observations",
]
