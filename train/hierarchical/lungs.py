"""Trains the lung finder."""

from __future__ import annotations

import random
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from ...convert.hierarchical import framing
from ...convert.hierarchical.networks import Hierarchical
from ...data import Image
from ...images import read_image
from ..loop import Plan
from .lung_boxes import LungBox
from .variation import Framing, vary_contrast

_MATCHED_IOU, _UNMATCHED_IOU = 0.5, 0.4
_BOX_WEIGHT = 10.0
_MOST_UNBOXED = 600  # of each view
_REACH = (0.9, 1.55)  # boxed sets are often cropped near the lungs, and a hospital's images are not


def overlap(boxes: Tensor, others: Tensor) -> Tensor:
    """The intersection over the union, of corners that broadcast."""

    def area(low: Tensor, high: Tensor) -> Tensor:
        return (high - low).clamp(min=0).prod(-1)

    shared = area(boxes[..., :2].maximum(others[..., :2]), boxes[..., 2:].minimum(others[..., 2:]))
    return shared / (area(*boxes.chunk(2, -1)) + area(*others.chunk(2, -1)) - shared)


def train_lung_finder(
    network: Hierarchical, boxes: Sequence[LungBox], images: Sequence[Image], plan: Plan
) -> None:
    """Of `images`, which have no boxes, the frontal ones show lungs and the lateral ones none."""
    finder, size, device = network.lungs, network.arch.lung_size, plan.workers.device
    boxed, corners = map(torch.stack, zip(*(_in_square(box, size) for box in boxes), strict=True))
    frontal, lateral = (
        [image for image in images if image.view == view][:_MOST_UNBOXED]
        for view in ("frontal", "lateral")
    )
    unboxed = torch.stack([_square(read_image(image.path), size) for image in frontal + lateral])
    centres, sides = finder.anchors.chunk(2, dim=1)
    anchors = torch.cat([centres - sides / 2, centres + sides / 2], dim=1)

    def predict(squares: Tensor, frames: Framing, rng: random.Random) -> Tensor:
        padding = rng.choice(["zeros", "border", "border"])
        return vary_contrast(frames.apply(squares.to(device), (size, size), padding))

    def loss_at(_step: int, rng: random.Random) -> Tensor:
        count = plan.share
        with_box = rng.choices(range(len(boxed)), k=count)
        without = rng.choices(range(len(unboxed)), k=-(-count // 2))
        frames = Framing.random(count, _REACH, shift=0.2)
        squares = [
            predict(boxed[with_box], frames, rng),
            predict(unboxed[without], Framing.random(len(without), (0.85, 1.15)), rng),
        ]
        logits, found = finder(torch.cat(squares))

        truth = frames.carry(corners[with_box]).to(device)[:, None]
        fit = overlap(anchors, truth)
        matched = (fit >= _MATCHED_IOU) | (fit == fit.amax(1, keepdim=True))
        is_clear = matched | (fit < _UNMATCHED_IOU)
        has_lungs = torch.tensor([float(index < len(frontal)) for index in without], device=device)
        errors = functional.smooth_l1_loss(
            found[:count], truth.expand_as(found[:count]), reduction="none", beta=0.02
        )
        confusion = functional.binary_cross_entropy_with_logits
        return (
            confusion(logits[:count][is_clear], matched[is_clear].float())
            + confusion(logits[count:].amax(1), has_lungs)
            + _BOX_WEIGHT * errors[matched].mean()
        )

    plan.run(finder, loss_at)


def mean_overlap(found: Sequence[framing.Box | None], boxes: Sequence[LungBox]) -> float:
    """The mean IoU, in which lungs that were not found count as 0."""
    overlaps = []
    for pixels, box in zip(found, boxes, strict=True):
        rows, columns = read_image(box.path).shape
        truth = torch.tensor(box.corners) * torch.tensor([columns, rows] * 2)
        overlaps.append(float(overlap(torch.tensor(pixels), truth)) if pixels else 0.0)
    return sum(overlaps) / len(overlaps)


def _square(pixels: framing.Pixels, size: int) -> Tensor:
    return torch.from_numpy(framing.fit(pixels, (size, size)))[None]


def _in_square(box: LungBox, size: int) -> tuple[Tensor, Tensor]:
    pixels = read_image(box.path)
    at = framing.Placement.of(pixels.shape, (size, size))
    start, extent = torch.tensor([at.left, at.top] * 2), torch.tensor([at.columns, at.rows] * 2)
    return _square(pixels, size), (start + torch.tensor(box.corners) * extent) / size
