"""Stage 5: RGNet learns to put a study's tags into findings and an impression."""

from __future__ import annotations

import math
import random
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...convert.hierarchical.networks import Hierarchical
from ..composed_reports import ComposedReports, wording_loss
from ..data.targets import token_batch
from ..loop import Plan
from .pictures import Cropped
from .variation import varied

_FEATURE_DROPOUT = 0.3


def _tag_ids(is_told: Tensor, slots: int) -> Tensor:
    """Each study's tags and then "normal". The tag encoder is blind to their order."""
    told, ids = is_told.topk(slots)
    return ids.where(told > 0, is_told.shape[1])


@torch.no_grad()
def _evidence(network: Hierarchical, features: Tensor, present: Tensor) -> Tensor:
    """[studies, views, cells, tags]. For one view TCNet is linear, so it can score each cell."""
    cells = features.flatten(0, 1)[:, None]
    logits = network.tagger(cells, present.new_ones(len(cells), 1)).view(*features.shape[:2], -1)
    maps = features.new_full((*present.shape, *logits.shape[1:]), -math.inf)
    maps[present] = logits
    return maps


def train_writing(
    network: Hierarchical,
    training: Cropped,
    reports: ComposedReports,
    plan: Plan,
    judge: Callable[[], float],
) -> None:
    device = plan.workers.device
    cached = training.crops.through(
        "features", network.encoder, lambda crops: network.cell_features(varied(crops))
    )

    def loss_at(_step: int, rng: random.Random) -> Tensor:
        batch = reports.draw(plan.share, rng)
        rows, present = training.views_of([example.study for example in batch], rng)
        features = cached[rows]
        is_told = torch.stack([example.gates for example in batch]).to(device)
        memory = network.data_encoder(
            functional.dropout1d(features.mT, _FEATURE_DROPOUT).mT, present
        )
        tags = network.tag_encoder(_tag_ids(is_told, network.arch.top_tags))
        inputs, wanted = token_batch([example.tokens for example in batch], device)
        logits, attention = network.decoder(inputs, memory, present, tags)
        return wording_loss(batch, wanted, logits, attention, _evidence(network, features, present))

    rgnet = nn.ModuleList([network.data_encoder, network.tag_encoder, network.decoder])
    plan.run(rgnet, loss_at, judge)
