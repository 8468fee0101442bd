"""Which studies are abnormal, and how well a probability tells them from the others."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..data import Study
from .observations import NO_FINDING, OBSERVATIONS
from .quick import has_usable_tags, true_observations


def true_abnormality(studies: Sequence[Study]) -> tuple[NDArray[np.bool_], str]:
    """Each study's truth, and in words what decided it: the paper's rule where the data allows."""
    if all(study.mti is not None for study in studies):
        return np.array([bool(study.mti) for study in studies]), "has an MTI tag"
    has_finding = true_observations(studies)[:, OBSERVATIONS.index(NO_FINDING)] == 0
    if not has_usable_tags(studies):
        return has_finding, "has a finding in its report"
    is_tagged = [any(tag.lower() != "normal" for tag in study.tags or ()) for study in studies]
    return has_finding | is_tagged, "has a tag other than 'normal'"


def auroc(scores: ArrayLike, truth: ArrayLike, weights: ArrayLike = 1.0) -> float:
    """The chance that a positive outscores a negative, where a tie counts half. NaN without both."""
    _, rank = np.unique(scores, return_inverse=True)
    is_positive = np.asarray(truth, bool)
    positives, negatives = (
        np.bincount(rank, mask * weights) for mask in (is_positive, ~is_positive)
    )
    pairs = positives.sum() * negatives.sum()
    return float(positives @ (negatives.cumsum() - negatives / 2) / pairs) if pairs else np.nan
