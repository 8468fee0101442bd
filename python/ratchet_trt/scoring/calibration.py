"""From a network's scores on labelled studies to probabilities and thresholds."""

from __future__ import annotations

import dataclasses
import math
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from ..convert.findings import Finding
from .tallies import Array

LEAST_CASES = 5  # with a finding, and without it, to calibrate
_CONFIDENCE = 0.8  # that a rule-out threshold keeps the sensitivity that was asked
_LEAST_TO_ASSERT = 0.2  # the best F1 of a finding that is hardly seen lies at a few percent
_LEAST_SLOPE = 1e-3  # a curve that fell would turn the findings' order round


def can_calibrate(truth: NDArray[np.bool_]) -> bool:
    return bool(min(truth.sum(), (~truth).sum()) >= LEAST_CASES)


def calibrated(name: str, logits: Array, truth: NDArray[np.bool_], sensitivity: float) -> Finding:
    """`present` has the best F1, and `absent` spares that share of the true findings."""
    finding = Finding(name, *_logistic_curve(logits, truth))
    absent = finding.probability(rule_out_threshold(logits[truth], sensitivity))
    present = _best_f1_threshold(np.array([finding.probability(logit) for logit in logits]))
    present = max(present, _LEAST_TO_ASSERT)
    # Where a finding is so plain that the two cross, what lies between them is uncertain.
    return dataclasses.replace(finding, present=max(present, absent), absent=min(present, absent))


def rule_out_threshold(positives: Array, sensitivity: float) -> float:
    """A score that at least `sensitivity` of future positives reach, with four chances in five.

    With enough positives it is one of them, whatever their distribution. With fewer, even the
    lowest is too high, and the threshold lies as far below it as a normal distribution needs.
    """
    ordered, count, miss = np.sort(positives), len(positives), 1 - sensitivity
    # The k-th lowest is low enough if k or more positives fell into the share that may be missed.
    ranks = np.arange(count)
    ways = np.append(0, np.log((count - ranks[:-1]) / ranks[1:]).cumsum())
    chances = np.exp(ways + ranks * math.log(miss) + (count - ranks) * math.log(sensitivity))
    if rank := int((1 - chances.cumsum() >= _CONFIDENCE).sum()):
        return float(ordered[rank - 1]) - 1e-3  # so that rounding cannot rule that one out
    lowest_reaches = (1 - _CONFIDENCE) ** (1 / count)
    reach = NormalDist().inv_cdf(sensitivity) - NormalDist().inv_cdf(lowest_reaches)
    return float(ordered[0] - reach * ordered.std(ddof=1)) - 1e-3


def _logistic_curve(logits: Array, truth: NDArray[np.bool_]) -> tuple[float, float]:
    """Platt's method, whose softened labels keep the slope finite where the classes do not mix."""
    positives = int(truth.sum())
    labels = np.where(truth, 1 - 1 / (positives + 2), 1 / (len(truth) - positives + 2))
    mean, spread = float(logits.mean()), max(float(logits.std()), 1e-6)
    design = np.column_stack([(logits - mean) / spread, np.ones(len(logits))])
    curve = np.zeros(2)
    for _ in range(50):  # Newton's method, in short steps
        chances = (1 + np.tanh(design @ curve / 2)) / 2
        curvature = design.T * (chances * (1 - chances)) @ design + 1e-6 * np.eye(2)
        curve -= np.linalg.solve(curvature, design.T @ (chances - labels)).clip(-1, 1)
    slope = float(np.clip(curve[0] / spread, _LEAST_SLOPE, 1 / _LEAST_SLOPE))
    return slope, float(curve[1] - slope * mean)


def _best_f1_threshold(probabilities: Array) -> float:
    """With a few dozen positives, the F1 that was observed jumps from one threshold to the next.

    So this takes the F1 that the probabilities themselves expect.
    """
    falling = np.sort(probabilities)[::-1]
    f1 = 2 * falling.cumsum() / (np.arange(1, len(falling) + 1) + falling.sum())
    last = int(f1[:-1].argmax())
    return float(falling[last : last + 2].mean())
