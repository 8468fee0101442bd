"""The paper's training: every weight at once, by the loss on the next token."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from ..convert.architecture import PAD_TOKEN
from ..convert.networks import Ratchet
from .data.augment import read_batch
from .data.targets import Target, token_batch
from .loop import Plan
from .views import Views


def train_end_to_end(
    network: Ratchet, targets: Sequence[Target], plan: Plan, judge: Callable[[], float] | None
) -> None:
    share, workers = plan.share, plan.workers
    orders: dict[int, list[Target]] = {}

    def target_at(place: int) -> Target:
        """Each epoch visits every study once."""
        epoch, offset = divmod(place, len(targets))
        if epoch not in orders:
            orders[epoch] = random.Random(epoch).sample(targets, len(targets))
        return orders[epoch][offset]

    def loss_at(step: int, rng: random.Random) -> Tensor:
        first = (step * workers.size + workers.rank) * share
        batch = [target_at(place) for place in range(first, first + share)]
        views = Views.of([target.study for target in batch], rng)
        images = read_batch(views.paths, network.arch, rng)
        features = network.encoder(images.to(workers.device, memory_format=torch.channels_last))
        return next_token_loss(network, features, views, batch)

    plan.run(network, loss_at, judge)


def next_token_loss(
    network: Ratchet, features: Tensor, views: Views, batch: Sequence[Target]
) -> Tensor:
    inputs, wanted = token_batch([target.tokens for target in batch], features.device)
    cache = network.decoder.start(*views.end_to_end(network.project(features)))
    logits, _ = network.decoder(inputs, cache)
    return functional.cross_entropy(logits.flatten(0, 1), wanted.flatten(), ignore_index=PAD_TOKEN)
