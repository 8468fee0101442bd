"""Seeded shuffles and bootstrap intervals."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .tallies import Array

Order = NDArray[np.intp]  # for each study, the study whose written report it gets

RESAMPLES = 1000
_SEED = 0


@dataclass(frozen=True)
class Estimate:
    """A score and its 95% interval, which one patient cannot give."""

    value: float
    low: float | None = None
    high: float | None = None

    @classmethod
    def of(cls, scores: Array) -> Estimate:
        """From the score of the studies as they are, followed by that of each resample."""
        if len(scores) == 1:
            return cls(float(scores[0]))
        low, high = np.nanpercentile(scores[1:], [2.5, 97.5])  # a resample may have no AUROC
        return cls(float(scores[0]), float(low), float(high))


def derangements(studies: int, count: int) -> list[Order]:
    """Orders in which no study keeps its own report."""
    random, orders = np.random.default_rng(_SEED), []
    for _ in range(count):
        circle, order = random.permutation(studies), np.empty(studies, np.intp)
        order[circle] = np.roll(circle, 1)
        orders.append(order)
    return orders


class Bootstrap:
    """Draws patients, not studies, since the studies of one patient are alike.

    Totals come for the studies as they are and then for each resample, and every call uses the same
    resamples, so the difference of two scores is paired.
    """

    def __init__(self, patients: Sequence[str]) -> None:
        names, patient_of = np.unique(patients, return_inverse=True)
        chances = np.full(len(names), 1 / len(names))
        self.resamples = RESAMPLES if len(names) > 1 else 0  # those of one patient are all alike
        draws = np.random.default_rng(_SEED).multinomial(len(names), chances, self.resamples)
        self.weights = np.vstack([np.ones(len(names)), draws])[:, patient_of]  # [resample, study]

    def totals(self, tally: Array) -> Array:
        return np.tensordot(self.weights, tally, axes=1)

    def shuffled_totals(self, tallies: Sequence[Array], orders: Sequence[Order]) -> Array:
        """The mean over shuffles. A pair counts as often as both its studies were drawn."""
        total = sum(
            np.tensordot(self.weights * self.weights[:, order], tally, axes=1)
            for tally, order in zip(tallies, orders, strict=True)
        )
        return np.asarray(total / len(orders))
