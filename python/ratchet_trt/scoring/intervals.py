"""Shares and AUROCs with their 95% intervals, in time that grows only as the studies do."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .resampling import Estimate
from .tallies import Array

_Z = 1.96
Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class Share:
    count: int
    of: int
    value: float
    low: float
    high: float


def share(is_counted: Flags, among: Flags, patients: NDArray[np.intp]) -> Share | None:
    """Wilson's interval, widened as far as one patient's studies go the same way."""
    count, total = int((is_counted & among).sum()), int(among.sum())
    if not total:
        return None
    p = count / total
    if 0 < p < 1:
        spread = np.square(np.bincount(patients[among], is_counted[among] - p)).sum()
        worth = total * min(total * p * (1 - p) / max(spread, 1e-9), 1)
    else:
        worth = len(np.unique(patients[among]))
    reach = _Z * math.sqrt(p * (1 - p) / worth + (_Z / worth / 2) ** 2)
    low, high = ((p + _Z**2 / worth / 2 + end) / (1 + _Z**2 / worth) for end in (-reach, reach))
    return Share(count, total, p, max(low, 0), min(high, 1))


@dataclass(frozen=True)
class Area:
    """An AUROC, and how far each study pulls on it, by DeLong's method."""

    value: float
    pulls: Array

    @classmethod
    def of(cls, scores: Array, is_positive: Flags, is_negative: Flags) -> Area | None:
        positives, negatives = scores[is_positive], scores[is_negative]
        if not (len(positives) and len(negatives)) or np.isnan(positives).any():
            return None
        wins, losses = _share_below(positives, negatives), 1 - _share_below(negatives, positives)
        pulls, value = np.zeros(len(scores)), float(wins.mean())
        pulls[is_positive] = (wins - value) / len(wins)
        pulls[is_negative] = (losses - value) / len(losses)
        return cls(value, pulls)

    @classmethod
    def mean(cls, areas: list[Area]) -> Area:
        pulls = np.mean([area.pulls for area in areas], axis=0)
        return cls(float(np.mean([area.value for area in areas])), pulls)

    def estimate(self, patients: NDArray[np.intp]) -> Estimate:
        """On the scale of log odds, so that the interval stays between 0 and 1."""
        error = math.sqrt(np.square(np.bincount(patients, self.pulls)).sum())
        if not (0 < self.value < 1 and error > 1e-12):
            return Estimate(self.value)
        odds = self.value / (1 - self.value)
        factor = math.exp(min(_Z * error / (self.value * (1 - self.value)), 50))
        return Estimate(self.value, odds / (odds + factor), odds / (odds + 1 / factor))


def _share_below(scores: Array, others: Array) -> Array:
    """A tie counts half."""
    ordered = np.sort(others)
    below = np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right")
    return np.asarray(below / (2 * len(others)), np.float64)
