"""Stage 1: CRFENet learns to recognise diseases, and what a teacher sees."""

from __future__ import annotations

import random
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...convert.hierarchical.networks import Hierarchical
from ..loop import Plan
from .pictures import Cache
from .variation import Framing, vary_contrast

_LABEL_WEIGHT = 2.0
_SPREAD_SAMPLE = 1000


@dataclass(frozen=True)
class Examples:
    """The images that the first two stages learn from."""

    crops: Cache
    labels: Tensor  # [images, labels]; the first is whether it is abnormal
    maps: Cache  # [images, channels, rows, columns]; the first says where to look for a finding
    located: list[int]  # the abnormal images whose map is known
    distils: bool  # whether the maps are a teacher's, and so worth learning themselves

    def spread_of_means(self) -> Tensor:
        """How much each map's mean differs between images, which is far less than between cells."""
        sample = range(0, len(self.maps), -(-len(self.maps) // _SPREAD_SAMPLE))
        return self.maps[sample].mean(dim=(2, 3)).std(0, correction=0).clamp(min=0.05)


def label_head(inputs: int, labels: Tensor) -> nn.Linear:
    """It starts from each label's prevalence, so its first gradients undo nothing."""
    head = nn.Linear(inputs, labels.shape[1])
    nn.init.zeros_(head.weight)
    head.bias.data = labels.mean(0).logit(eps=1e-3)
    return head


def label_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """The first label is the one that decides most, so it weighs as much as a quarter of them."""
    losses = functional.binary_cross_entropy_with_logits(
        logits, labels.to(logits), reduction="none"
    )
    return losses.mean() + losses[:, 0].mean() / 4


def pretrain(network: Hierarchical, examples: Examples, plan: Plan) -> None:
    arch, encoder = network.arch, network.encoder
    classifier = label_head(arch.channels, examples.labels)
    imitator = nn.Conv2d(arch.channels, examples.maps.rows.shape[1], 1)
    spread = examples.spread_of_means()

    def loss_at(_step: int, rng: random.Random) -> Tensor:
        rows = rng.choices(range(len(examples.crops)), k=plan.share)
        frames = Framing.random(len(rows))
        images = vary_contrast(frames.apply(examples.crops[rows], (arch.rows, arch.columns)))
        features = encoder(images.contiguous(memory_format=torch.channels_last))
        loss = _LABEL_WEIGHT * label_loss(classifier(features.mean((2, 3))), examples.labels[rows])
        if examples.distils:
            wanted = frames.apply(examples.maps[rows], features.shape[2:], "border")
            errors = imitator(features) - wanted
            loss = loss + errors.square().mean() + (errors.mean((2, 3)) / spread).square().mean()
        return loss

    plan.run(nn.ModuleList([encoder, classifier, imitator]), loss_at)
