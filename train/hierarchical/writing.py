"""Stage 5: RGNet learns to put the findings' states into findings and an impression."""

from __future__ import annotations

import math
import random

import torch
from torch import Tensor, nn

from ...convert.hierarchical.networks import Hierarchical
from ..composed_reports import ComposedReports, tokens_of, wording_loss
from ..loop import Plan
from .pictures import Cropped
from .variation import varied


def train_writing(
    network: Hierarchical, training: Cropped, reports: ComposedReports, plan: Plan
) -> None:
    device = plan.workers.device
    cached = training.crops.through(
        "features", network.encoder, lambda crops: network.cell_features(varied(crops))
    )

    def loss_at(_step: int, rng: random.Random) -> Tensor:
        batch = reports.draw(plan.share, rng)
        chosen = rng.choices(range(len(training.studies)), k=len(batch))
        rows, present = training.views_of(chosen, rng)
        features = cached[rows]
        evidence = features.new_full(
            (*present.shape, features.shape[1], len(network.arch.tags)), -math.inf
        )
        evidence[present] = network.tagger.evidence(features).detach()
        told = torch.tensor([[*example.states, example.looks_abnormal] for example in batch])
        tags = network.tag_encoder(network.state_rows(told.to(device)))
        inputs, wanted = tokens_of(batch, device)
        memory = network.data_encoder(features, present)
        logits, attention = network.decoder(inputs, memory, present, tags)
        return wording_loss(batch, wanted, logits, attention, evidence)

    plan.run(nn.ModuleList([network.data_encoder, network.tag_encoder, network.decoder]), loss_at)
