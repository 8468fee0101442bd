"""Which studies are abnormal, and how well a probability tells them from the others."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..data import Study
from .observations import NO_FINDING, OBSERVATIONS
from .resampling import Bootstrap, Order
from .tallies import Array
from .truth import has_usable_tags, true_observations

THRESHOLD = 0.5


def true_abnormality(studies: Sequence[Study]) -> tuple[NDArray[np.bool_], str]:
    """Each study's truth, and in words what decided it: the paper's rule where the data allows."""
    if all(study.mti is not None for study in studies):
        return np.array([any(study.mti or ()) for study in studies]), "has an MTI tag"
    if not any(study.findings or study.impression for study in studies):
        return np.array([any(study.labels.values()) for study in studies]), "has a finding's label"
    has_finding = true_observations(studies)[:, OBSERVATIONS.index(NO_FINDING)] == 0
    if not has_usable_tags(studies):
        return has_finding, "has a finding in its report"
    is_tagged = [any(tag.lower() != "normal" for tag in study.tags or ()) for study in studies]
    return has_finding | is_tagged, "has a tag other than 'normal'"


def auroc(scores: ArrayLike, truth: ArrayLike, weights: ArrayLike = 1.0) -> float:
    """The chance that a positive outscores a negative; a tie counts half. NaN without both."""
    is_positive = np.asarray(truth, bool)
    return _auroc(scores, np.multiply(is_positive, weights), np.multiply(~is_positive, weights))


def resampled_scores(
    probabilities: Array,
    truth: NDArray[np.bool_],
    fixed_answer: bool,
    bootstrap: Bootstrap,
    orders: Sequence[Order],
) -> Array:
    """[(AUROC, accuracy), (model, shuffled, fixed), resample]. The shuffles are pooled."""
    fixed = np.full(len(truth), float(fixed_answer))
    receivers = np.argsort(orders)  # of each study's probability, in each shuffle
    scores = []
    for weights in bootstrap.weights:
        own = weights * truth, weights * ~truth
        shuffled = tuple(weights * counts[receivers].mean(axis=0) for counts in own)
        cases = (probabilities, *own), (probabilities, *shuffled), (fixed, *own)
        scores.append([(_auroc(*case), _accuracy(*case)) for case in cases])
    return np.transpose(scores)


def _auroc(scores: ArrayLike, positives: Array, negatives: Array) -> float:
    """Given how many positives and negatives have each score."""
    _, rank = np.unique(scores, return_inverse=True)
    tied = np.bincount(rank, negatives)
    pairs = positives.sum() * negatives.sum()
    return float(positives @ (tied.cumsum() - tied / 2)[rank] / pairs) if pairs else np.nan


def _accuracy(probabilities: Array, positives: Array, negatives: Array) -> float:
    right = np.where(probabilities >= THRESHOLD, positives, negatives).sum()
    total = positives.sum() + negatives.sum()
    return float(right / total) if total else np.nan
