"""Teaches a RATCHET to put its tagger's decisions into words, and to show where they come from."""

from __future__ import annotations

import math
import random
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..convert.networks import Ratchet
from .composed_reports import ComposedReports, wording_loss
from .data.targets import token_batch
from .feature_cache import FeatureCache
from .loop import Plan
from .tagging import tagger_of
from .views import Views

_AJAR_SHARE = 0.15
_FEATURE_DROPOUT = 0.3


def train_wording(
    network: Ratchet, reports: ComposedReports, plan: Plan, judge: Callable[[], float] | None
) -> None:
    tagger, studies, workers = tagger_of(network), reports.studies, plan.workers
    features = FeatureCache(network, studies, plan)

    def loss_at(_step: int, rng: random.Random) -> Tensor:
        batch = reports.draw(plan.share, rng)
        views = Views.of([studies[example.study] for example in batch])
        grids = features.of(example.study for example in batch)
        maps = views.by_study(tagger.maps(grids).detach(), -math.inf)
        present = torch.stack([example.gates for example in batch]).to(maps)
        gates = _gates_by_view(present, maps)
        grids = functional.dropout2d(grids, _FEATURE_DROPOUT)
        memory = views.end_to_end(network.project(grids, gates[views.present]))

        inputs, wanted = token_batch([example.tokens for example in batch], workers.device)
        logits, attention = network.decoder(inputs, network.decoder.start(*memory))
        return wording_loss(batch, wanted, logits, attention, maps)

    trained = nn.ModuleList([network.projection, tagger.embedding, network.decoder])
    plan.run(trained, loss_at, judge)


def _gates_by_view(present: Tensor, maps: Tensor) -> Tensor:
    """A study's tag opens in the view that shows it best, and by chance in the others too.

    Near its threshold a real gate is ajar, and the decoder must still say one thing throughout.
    """
    logits = maps.mean(2)
    is_best = logits == logits.amax(1, keepdim=True)
    gates = present[:, None] * (is_best | (torch.rand_like(logits) < 0.5))
    ajar = torch.rand_like(gates) / 2 * (torch.rand_like(gates) < _AJAR_SHARE)
    return (gates - ajar).abs()
