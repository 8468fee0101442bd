"""Stage 4: TCNet learns to rank a study's tags, and CRFENet is fine-tuned with it."""

from __future__ import annotations

import random
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...convert.hierarchical.networks import Hierarchical
from ..loop import Plan
from ..tagging import tag_labels
from ..thresholds import NEVER, place_thresholds
from .pictures import Cropped
from .pretraining import label_head
from .variation import varied

_FAR = 1e4  # a logit that adds nothing to a sum of exponentials, and keeps its gradient finite
_PROBABILITY_WEIGHT = 0.5


def pairwise_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Li et al.'s log(1 + sum of exp(absent - present)) over a study's pairs of tags."""
    absent = logits.masked_fill(labels > 0, -_FAR).logsumexp(1)
    present = (-logits).masked_fill(labels == 0, -_FAR).logsumexp(1)
    return functional.softplus(absent + present).mean()


def _logits(network: Hierarchical, crops: Tensor, present: Tensor) -> Tensor:
    features = network.cell_features(crops.contiguous(memory_format=torch.channels_last))
    pooled = features.new_zeros(*present.shape, features.shape[-1])
    pooled[present] = features.mean(1)
    logits: Tensor = network.tagger(pooled, present)
    return logits


def start_from_prevalence(network: Hierarchical, labels: Tensor) -> None:
    """A random classifier's first gradients would undo what CRFENet has learnt."""
    network.tagger.output = label_head(network.arch.tag_width, labels).to(network.lungs.anchors)
    network.tagger.thresholds.fill_(NEVER)


def train_ranking(network: Hierarchical, training: Cropped, plan: Plan) -> None:
    """A ranking is blind to a shift of all logits, so a second loss makes them probabilities."""
    labels = tag_labels(training.studies, network.arch.tags).to(plan.workers.device)
    for early in (network.encoder.stem, network.encoder.blocks[0]):  # half of the work
        early.requires_grad_(False)

    def loss_at(_step: int, rng: random.Random) -> Tensor:
        chosen = rng.choices(range(len(training.studies)), k=plan.share)
        rows, present = training.views_of(chosen, rng)
        logits = _logits(network, varied(training.crops[rows]), present)
        errors = functional.binary_cross_entropy_with_logits(
            logits, labels[chosen], reduction="sum"
        )
        return pairwise_loss(logits, labels[chosen]) + _PROBABILITY_WEIGHT * errors / len(chosen)

    plan.run(nn.ModuleList([network.encoder, network.tagger]), loss_at)


@torch.no_grad()
def set_thresholds(network: Hierarchical, validation: Cropped) -> None:
    def logits_of(study: Sequence[int]) -> Tensor:
        rows, present = validation.views_of(study)
        return _logits(network, validation.crops[rows], present).cpu()

    tags, studies = network.arch.tags, validation.studies
    logits = torch.cat([logits_of([study]) for study in range(len(studies))])
    place_thresholds(network.tagger.thresholds, tags, logits, tag_labels(studies, tags))
