"""Studies from several hospitals, with what each is known to show."""

from __future__ import annotations

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..convert.findings import Finding
from ..data import DataError, Mark, Study
from ..data.findings import FINDINGS
from ..data.truth import known_findings
from .wordings import WORDINGS

_LEAST_SHARE = 0.01  # of the studies that are labelled for it, for a finding to be worth learning
_RARITY_POWER = 0.25
_KNOWLEDGE_POWER = 1 / 3
_PLACE_WEIGHT = 0.5

Sources = Sequence[Sequence[Study]]
Row = tuple[Tensor, Tensor]  # a weight and a bias


def labels_of(sources: Sources, names: Sequence[str]) -> Tensor:
    """[studies, names]: 1, 0, or NaN for unknown."""
    return torch.cat([torch.from_numpy(known_findings(studies, names)) for studies in sources])


def common_findings(sources: Sources, also: Sequence[Finding] = ()) -> tuple[str, ...]:
    shares = dict(zip(FINDINGS, labels_of(sources, FINDINGS).nanmean(0).tolist(), strict=True))
    common = {name for name, share in shares.items() if _LEAST_SHARE <= share < 1}
    common.discard("lung_lesion")  # which is only a mass or a nodule
    names = tuple(name for name in FINDINGS if name in common | {each.name for each in also})
    if not set(names) & WORDINGS.keys():
        raise DataError(
            "this recipe learns from findings, but no column, tag or English report names a common "
            "one. Use RATCHET's --preset paper."
        )
    return names


def start_head(head: nn.Linear, names: Sequence[str], rows: Mapping[str, Row]) -> None:
    """From `rows`, or else from zero: a random head's first gradients would undo the encoder."""
    with torch.no_grad():
        for index, name in enumerate(names):
            head.weight[index], head.bias[index] = rows.get(name, (0, 0))


def rows_of(head: nn.Linear, names: Sequence[str]) -> dict[str, Row]:
    return dict(zip(names, zip(head.weight.detach(), head.bias.detach(), strict=True), strict=True))


@dataclass(frozen=True)
class Lessons:
    studies: list[Study]
    names: Sequence[str]
    labels: Tensor
    weights: list[float]  # for drawing a study
    # The log odds of each finding among what is drawn from a study's source. The loss adds them to
    # the network's logits, so that it gains nothing by recognising the hospital.
    priors: Tensor

    @classmethod
    def of(cls, sources: Sources, names: Sequence[str]) -> Lessons:
        labels = labels_of(sources, names)
        known, positive = labels.isfinite(), labels.nan_to_num()
        shares = labels.nanmean(0).nan_to_num().clamp(min=_LEAST_SHARE)
        rarity = (positive * shares**-_RARITY_POWER).amax(1).clamp(min=1)
        weights = rarity * known.float().mean(1) ** _KNOWLEDGE_POWER
        priors = []
        for rows in torch.split(torch.arange(len(labels)), [len(studies) for studies in sources]):
            odds = (weights[rows] @ positive[rows] + 1) / (
                weights[rows] @ (known[rows] * (1 - positive[rows])) + 1
            )
            priors.append(odds.log().expand(len(rows), -1))
        studies = [study for studies in sources for study in studies]
        return cls(studies, names, labels, weights.tolist(), torch.cat(priors))

    def draw(self, count: int, rng: random.Random) -> list[int]:
        return rng.choices(range(len(self.studies)), self.weights, k=count)

    def label_loss(self, chosen: list[int], logits: Tensor) -> Tensor:
        """An unknown label teaches nothing."""
        labels = self.labels[chosen].to(logits)
        losses = functional.binary_cross_entropy_with_logits(
            logits + self.priors[chosen].to(logits), labels.nan_to_num(), reduction="none"
        )
        return (losses * labels.isfinite()).sum(1).mean()

    def place_loss(self, marks: Sequence[Sequence[Mark]], evidence: Tensor) -> Tensor:
        """Draws the evidence [images, names, rows, columns] to the middle of each box."""
        wanted = torch.zeros(evidence.shape)
        for image, image_marks in enumerate(marks):
            for mark in (mark for mark in image_marks if mark.finding in self.names):
                left, top, right, bottom = mark.box
                down, across = (
                    _bell(top, bottom, wanted.shape[2]),
                    _bell(left, right, wanted.shape[3]),
                )
                wanted[image, self.names.index(mark.finding)] += down[:, None] * across
        wanted = functional.normalize(wanted.flatten(2), p=1, dim=2).to(evidence)
        stray = torch.xlogy(wanted, wanted) - wanted * evidence.flatten(2).log_softmax(2)
        return _PLACE_WEIGHT * stray.sum() / len(evidence)


def _bell(first: float, last: float, cells: int) -> Tensor:
    """Each cell's share of a stretch from `first` to `last`, most of it in the middle."""
    centres = (torch.arange(cells) + 0.5) / cells
    spread = ((last - first) / 4) ** 2 + (0.35 / cells) ** 2
    return (-((centres - (first + last) / 2) ** 2) / (2 * spread)).softmax(0)
