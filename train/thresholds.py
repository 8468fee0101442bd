"""The logit that each tag must pass before a model puts it into words."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Sequence

import torch
from torch import Tensor

_log = logging.getLogger(__name__)
LEAST_POSITIVES = 5  # in the validation split, to place a threshold
_LEAST_F1 = 0.25
_NORMAL = "normal"  # worth learning, but told by the absence of the others
NEVER = 100.0  # the threshold of a tag that the network cannot see well enough to mention


def place_thresholds(
    thresholds: Tensor, tags: Sequence[str], logits: Tensor, labels: Tensor
) -> None:
    """Gives each tag the threshold with the best F1, or NEVER if that is poor.

    A tag with too few positives keeps the threshold that it has.
    """
    for index, (tag, scores, truth) in enumerate(zip(tags, logits.T, labels.T, strict=True)):
        if tag != _NORMAL and LEAST_POSITIVES <= truth.sum() < len(truth):
            threshold, f1 = best_threshold(scores, truth)
            thresholds[index] = threshold if f1 >= _LEAST_F1 else NEVER
            _log.info("%s: F1 about %.2f", tag, f1)


def told_tags(tags: Sequence[str], thresholds: Tensor) -> list[str]:
    """The tags that are not switched off."""
    return list(itertools.compress(tags, thresholds < NEVER / 2))


def best_threshold(logits: Tensor, truth: Tensor) -> tuple[float, float]:
    """A threshold and its expected F1.

    With a few dozen positives, the F1 that was observed jumps about from one threshold to the next.
    So it is computed from a logistic curve fitted to the labels, and not from the labels.
    """
    logits, order = logits.double().sort(descending=True)
    design = torch.stack([logits - logits.mean(), torch.ones_like(logits)], dim=1)
    curve, ridge = torch.zeros(2).double(), 0.1 * torch.eye(2)
    for _ in range(25):  # Newton's method
        chances = (design @ curve).sigmoid()
        gradient = design.T @ (chances - truth[order]) + ridge.double() @ curve
        curve -= torch.linalg.solve(design.T * chances * (1 - chances) @ design + ridge, gradient)
    f1 = 2 * chances.cumsum(0) / (torch.arange(1, len(chances) + 1) + chances.sum())
    last = int(f1[:-1].argmax())
    return float(logits[last : last + 2].mean()), float(f1[last])
