"""Stage 4: TCNet learns to judge a study's findings, and CRFENet is fine-tuned with it."""

from __future__ import annotations

import random
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...convert.hierarchical import framing
from ...convert.hierarchical.networks import Hierarchical
from ...data import Image, Mark
from ...images import read_image
from ..lessons import Lessons
from ..loop import Plan
from ..observing import mirror_some
from .pictures import Cropped
from .variation import Framing, vary_contrast

_FAR = 1e4  # a logit that adds nothing to a sum of exponentials, and keeps its gradient finite
_RANKING_WEIGHT = 0.2


def pairwise_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Li et al.'s log(1 + sum of exp(absent - present)) over a study's pairs of known labels."""
    absent = logits.masked_fill(labels != 0, -_FAR).logsumexp(1)
    present = (-logits).masked_fill(labels != 1, -_FAR).logsumexp(1)
    return functional.softplus(absent + present).mean()


def _logits(network: Hierarchical, features: Tensor, present: Tensor) -> Tensor:
    pooled = features.new_zeros(*present.shape, features.shape[1])
    pooled[present] = features.mean((2, 3))
    logits: Tensor = network.tagger(pooled, present)
    return logits


def train_ranking(network: Hierarchical, training: Cropped, lessons: Lessons, plan: Plan) -> None:
    """A ranking is blind to a shift of all logits, so a second loss makes them probabilities."""
    for early in (network.encoder.stem, network.encoder.blocks[0]):  # half of the work
        early.requires_grad_(False)
    marks = [_in_crop(network, image) for study in training.studies for image in study.images]

    def loss_at(_step: int, rng: random.Random) -> Tensor:
        chosen = lessons.draw(plan.share, rng)
        rows, present = training.views_of(chosen, rng)
        crops, frames = training.crops[rows], Framing.random(len(rows))
        crops = vary_contrast(frames.apply(crops, crops.shape[2:]))
        moved = [_carried(marks[row], frames, index) for index, row in enumerate(rows)]
        crops, moved = mirror_some(crops, moved, rng)
        with plan.workers.fast_products():
            features = network.encoder(crops.contiguous(memory_format=torch.channels_last))
        features = features.float()
        logits = _logits(network, features, present)
        evidence = network.tagger.evidence(features.movedim(1, 3)).movedim(3, 1)
        ranked = logits + lessons.priors[chosen].to(logits)
        return (
            lessons.label_loss(chosen, logits)
            + lessons.place_loss(moved, evidence)
            + _RANKING_WEIGHT * pairwise_loss(ranked, lessons.labels[chosen].to(logits))
        )

    plan.run(nn.ModuleList([network.encoder, network.tagger]), loss_at)


@torch.no_grad()
def tag_logits(network: Hierarchical, cropped: Cropped) -> Tensor:
    """[studies, tags]"""

    def of_study(index: int) -> Tensor:
        rows, present = cropped.views_of([index])
        return _logits(network, network.encoder(cropped.crops[rows]), present).cpu()

    return torch.cat([of_study(index) for index in range(len(cropped.studies))])


def _in_crop(network: Hierarchical, image: Image) -> list[Mark]:
    """An image's boxes, as shares of its crop."""
    if not image.marks:
        return []
    arch, pixels = network.arch, read_image(image.path)
    x, y, right, bottom = framing.crop_bounds(network.find_lungs(pixels), pixels, arch.lung_margin)
    at = framing.Placement.of((bottom - y, right - x), (arch.rows, arch.columns))
    corners = torch.tensor([mark.box for mark in image.marks]).view(-1, 2, 2) - torch.tensor([x, y])
    placed = corners * at.columns / (right - x) + torch.tensor([at.left, at.top])
    return _with_boxes(image.marks, (placed / torch.tensor([arch.columns, arch.rows])).flatten(1))


def _carried(marks: Sequence[Mark], frames: Framing, index: int) -> list[Mark]:
    if not marks:
        return []
    own = Framing(frames.maps[index].expand(len(marks), -1, -1))
    return _with_boxes(marks, own.carry(torch.tensor([mark.box for mark in marks])))


def _with_boxes(marks: Sequence[Mark], boxes: Tensor) -> list[Mark]:
    return [Mark(m.finding, tuple(box)) for m, box in zip(marks, boxes.tolist(), strict=True)]
