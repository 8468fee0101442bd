"""Scores as functions of counts that add up over studies, so that resampling them is cheap."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from collections.abc import Set as AbstractSet

import numpy as np
from numpy.typing import NDArray

from .observations import OBSERVATIONS

Array = NDArray[np.float64]
Grams = Counter[tuple[str, ...]]

FINDINGS = ("Cardiomegaly", "Lung Opacity", "Atelectasis", "Pleural Effusion")
_ORDERS = np.arange(4)


def ratio(part: Array, whole: Array) -> Array:
    """0 where the whole is 0."""
    return np.asarray(part / np.where(whole > 0, whole, 1))


def count_grams(cleaned: str) -> list[Grams]:
    """The 1- to 4-grams of a cleaned report."""
    words = cleaned.split()
    return [Counter(zip(*(words[i:] for i in range(n + 1)), strict=False)) for n in _ORDERS]


def bleu_tally(written: list[Grams], true: list[Grams]) -> list[int]:
    """The matching n-grams of each order, the written ones, and the length of the true report."""
    matches = [
        sum(min(ours[gram], theirs[gram]) for gram in ours.keys() & theirs.keys())
        for ours, theirs in zip(written, true, strict=True)
    ]
    return [*matches, *(grams.total() for grams in written), true[0].total()]


def bleu(totals: Array) -> Array:
    """Corpus BLEU-1 to 4 along the last axis, with pycocoevalcap's guards against zero."""
    matches, written, true_length = totals[..., :4] + 1e-15, totals[..., 4:8], totals[..., 8:]
    precision = np.cumprod(matches / (written + 1e-9), axis=-1) ** (1 / (_ORDERS + 1))
    brevity = np.exp(np.minimum(0, 1 - true_length / (written[..., :1] + 1e-15)))
    return np.asarray(precision * brevity)


def indicators(observed: Sequence[AbstractSet[str]]) -> Array:
    """[study, observation], 1 where the study has the observation."""
    return np.array([[name in names for name in OBSERVATIONS] for names in observed], np.float64)


def observation_tally(written: Array, true: Array) -> Array:
    """[study, observation, (agreed, written, true)], from two sets of indicators."""
    return np.stack([written * true, written, true], axis=-1)


def precision_recall_f1(totals: Array) -> Array:
    """The three, along the last axis."""
    agreed, written, true = totals[..., :1], totals[..., 1:2], totals[..., 2:]
    return ratio(agreed, np.concatenate([written, true, (written + true) / 2], axis=-1))


def finding_f1(totals: Array) -> Array:
    """The mean F1 of the four findings."""
    f1 = precision_recall_f1(totals)[..., 2]
    return np.asarray(f1[..., [OBSERVATIONS.index(name) for name in FINDINGS]].mean(axis=-1))
