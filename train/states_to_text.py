"""Teaches a RATCHET to put its head's states into words, and to show where they come from."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..convert.networks import Ratchet
from ..data import Study
from .composed_reports import ComposedReports, tokens_of, wording_loss
from .feature_cache import FeatureCache
from .loop import Plan
from .views import Views

MOST_STUDIES = 1200  # the images teach only where to attend


def train_wording(
    network: Ratchet, studies: Sequence[Study], reports: ComposedReports, plan: Plan
) -> None:
    head = network.head
    assert head, "only a network with a head is told states"
    studies = random.Random(0).sample(studies, min(len(studies), MOST_STUDIES))
    features, device = FeatureCache(network, studies, plan), plan.workers.device

    def loss_at(_step: int, rng: random.Random) -> Tensor:
        batch = reports.draw(plan.share, rng)
        chosen = rng.choices(range(len(studies)), k=len(batch))
        views = Views.of([studies[index] for index in chosen])
        with torch.no_grad():
            cells = network.project(features.of(chosen))
            evidence = views.by_study(head.evidence(cells), -math.inf)
        memory, is_absent = views.end_to_end(cells)
        states = torch.tensor([example.states for example in batch], device=device)
        inputs, wanted = tokens_of(batch, device)
        with plan.workers.fast_products():
            cache = network.decoder.start(memory + head.told(states), is_absent)
            logits, attention = network.decoder(inputs, cache)
        return wording_loss(batch, wanted, logits.float(), attention.float(), evidence)

    plan.run(nn.ModuleList([head.states, network.decoder]), loss_at)
