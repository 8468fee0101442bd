"""Trains the decoder on whole reports, from the cached features of a frozen encoder."""

from __future__ import annotations

import functools
import random
from collections.abc import Callable, Sequence

from torch import Tensor, nn

from ..convert.networks import Ratchet
from .data.targets import Target
from .end_to_end import next_token_loss
from .feature_cache import FeatureCache
from .loop import Plan
from .views import Views

# Reports are sorted by length within this many batches, which spares most of the padding.
_BATCHES_SORTED_TOGETHER = 8


def train_on_frozen_encoder(
    network: Ratchet, targets: Sequence[Target], plan: Plan, judge: Callable[[], float] | None
) -> None:
    network.encoder.eval()
    features = FeatureCache(network, [target.study for target in targets], plan)
    batches_per_epoch = -(-len(targets) // plan.share)

    @functools.lru_cache(maxsize=1)
    def batches_of(epoch: int) -> list[list[int]]:
        rng = random.Random(epoch)
        order = rng.sample(range(len(targets)), len(targets))
        batches = [
            batch
            for group in _in_parts(order, plan.share * _BATCHES_SORTED_TOGETHER)
            for batch in _in_parts(sorted(group, key=lambda i: len(targets[i].tokens)), plan.share)
        ]
        return rng.sample(batches, len(batches))

    def loss_at(step: int, _rng: random.Random) -> Tensor:
        epoch, place = divmod(step * plan.workers.size + plan.workers.rank, batches_per_epoch)
        chosen = batches_of(epoch)[place]
        batch = [targets[index] for index in chosen]
        views = Views.of([target.study for target in batch])
        return next_token_loss(network, features.of(chosen), views, batch)

    plan.run(nn.ModuleList([network.projection, network.decoder]), loss_at, judge)


def _in_parts(indices: list[int], size: int) -> list[list[int]]:
    return [indices[first : first + size] for first in range(0, len(indices), size)]
