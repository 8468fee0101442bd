"""Stage 3: ADNet's head learns to tell an abnormal image from its patches' frozen embeddings."""

from __future__ import annotations

import logging
import math
import random

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...convert.hierarchical.networks import Hierarchical
from ...scoring.abnormality import auroc, true_abnormality
from ..loop import Plan
from .pictures import Cropped
from .pretraining import label_head, label_loss
from .variation import varied

_log = logging.getLogger(__name__)
_VARIATIONS = 2  # of each image
_EMBEDDING_DROPOUT = 0.2
_PATCH_DROPOUT = 0.15


def train_abnormality(
    network: Hierarchical, training: Cropped, labels: Tensor, validation: Cropped, plan: Plan
) -> None:
    """`labels` has a row for each image. Learning the tags too keeps it from learning by heart."""
    head = network.abnormality
    embeddings = training.crops.through(
        "embeddings", network.patches, lambda x: network.embed_patches(varied(x)), _VARIATIONS
    )
    unseen = validation.crops.through("embeddings", network.patches, network.embed_patches)
    truth, _ = true_abnormality(validation.studies)
    tag_head = label_head(network.arch.abnormality_width, labels[:, 1:])

    def loss_at(_step: int, rng: random.Random) -> Tensor:
        rows = rng.choices(range(len(embeddings)), k=max(plan.share, 2))  # BatchNorm needs two
        dropped = functional.dropout1d(embeddings[rows], _PATCH_DROPOUT)
        summary = head.summary(functional.dropout(dropped, _EMBEDDING_DROPOUT))
        logits = torch.cat([head.output(summary), tag_head(summary)], dim=1)
        return label_loss(logits, labels[[row % len(labels) for row in rows]])

    def judge() -> float:
        chances = [float(head(unseen[rows]).sigmoid().mean()) for rows in validation.rows]
        accuracy = sum((c >= 0.5) == t for c, t in zip(chances, truth, strict=True)) / len(truth)
        score = auroc(chances, truth)
        _log.info("Validation: abnormality AUROC %.3f, accuracy %.3f", score, accuracy)
        return 0.0 if math.isnan(score) else round(score, 2)

    plan.run(nn.ModuleList([head.near, head.whole, head.output, tag_head]), loss_at, judge)
