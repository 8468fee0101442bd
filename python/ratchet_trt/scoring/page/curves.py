"""The points of a finding's two curves. Their number does not grow with the studies."""

from __future__ import annotations

import numpy as np

from ..intervals import Flags
from ..tallies import Array

Points = list[tuple[float, float]]
_MOST_ROC_POINTS = 200
_MOST_BINS, _LEAST_IN_A_BIN = 10, 20


def roc_points(probabilities: Array, truth: Flags) -> Points:
    """The shares of the negatives and of the positives that reach each threshold."""
    falling = np.unique(probabilities)[::-1]
    places = np.linspace(0, len(falling) - 1, min(len(falling), _MOST_ROC_POINTS)).astype(int)
    x, y = (
        1 - np.searchsorted(np.sort(scores), falling[places]) / len(scores)
        for scores in (probabilities[~truth], probabilities[truth])
    )
    return [(0, 0), *zip(x.tolist(), y.tolist(), strict=True)]


def calibration_points(probabilities: Array, truth: Flags) -> Points:
    """The mean probability and the true share, in bins of as many studies each."""
    count = int(np.clip(len(truth) // _LEAST_IN_A_BIN, 1, _MOST_BINS))
    bins = np.array_split(np.argsort(probabilities), count)
    return [(float(probabilities[each].mean()), float(truth[each].mean())) for each in bins]
