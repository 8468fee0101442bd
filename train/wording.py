"""Teaches a RATCHET to put its tagger's decisions into words, and to show where they come from."""

from __future__ import annotations

import logging
import math
import random
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from .._atomic import replacing
from ..convert.networks import Ratchet
from .data import Study
from .lessons import Lessons, wording_loss
from .loop import Plan
from .tagging import features_of, tagger_of
from .targets import token_batch
from .team import Team
from .views import Views

_log = logging.getLogger(__name__)
_AJAR_SHARE = 0.15
_FEATURE_DROPOUT = 0.3


def train_wording(
    network: Ratchet, lessons: Lessons, plan: Plan, judge: Callable[[], float] | None
) -> None:
    tagger, studies, team = tagger_of(network), lessons.studies, plan.team
    features = _cached_features(network, studies, plan.checkpoint.with_name("features.npy"), team)
    starts = np.cumsum([0, *(len(study.images) for study in studies)])

    def loss_at(_step: int, rng: random.Random) -> Tensor:
        batch = lessons.draw(plan.share, rng)
        views = Views.of([studies[lesson.study] for lesson in batch])
        rows = [row for lesson in batch for row in range(*starts[lesson.study :][:2])]
        grids = torch.from_numpy(features[rows]).to(team.device).float()
        maps = views.by_study(tagger.maps(grids).detach(), -math.inf)
        present = torch.stack([lesson.gates for lesson in batch]).to(maps)
        gates = _gates_by_view(present, maps)
        grids = functional.dropout2d(grids, _FEATURE_DROPOUT)
        memory = views.end_to_end(network.project(grids, gates[views.present]))

        inputs, wanted = token_batch([lesson.tokens for lesson in batch], team.device)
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


def _cached_features(
    network: Ratchet, studies: Sequence[Study], cache: Path, team: Team
) -> np.typing.NDArray[np.float16]:
    """One variation of each image through the frozen encoder, mapped from disk."""
    if team.leads and not cache.exists():
        paths = [image.path for study in studies for image in study.images]
        shape = (len(paths), *features_of(network, paths[:1], None, team).shape[1:])
        with replacing(cache) as partial:
            store = np.lib.format.open_memmap(partial, "w+", np.float16, shape)
            for first in range(0, len(paths), 256):
                _log.info("features %d/%d", first, len(paths))
                part = features_of(network, paths[first : first + 256], random.Random(first), team)
                store[first : first + 256] = part.cpu().numpy()
            store.flush()
    team.wait()
    features: np.typing.NDArray[np.float16] = np.load(cache, mmap_mode="r")
    return features
