"""What a frozen encoder makes of the training images, computed once and mapped from disk."""

from __future__ import annotations

import logging
import random
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from ..base.atomic import replacing
from ..convert.networks import Ratchet
from ..data import Study
from .data.augment import read_batch
from .distributed import Workers
from .loop import Plan

_log = logging.getLogger(__name__)
_IMAGES_AT_ONCE = 256
_IMAGES_IN_CACHE = 4  # of a CPU


def features_of(
    network: Ratchet, paths: Sequence[Path], rng: random.Random | None, workers: Workers
) -> Tensor:
    return run_frozen(network.encoder, read_batch(paths, network.arch, rng), workers)


@torch.no_grad()
def run_frozen(module: nn.Module, images: Tensor, workers: Workers) -> Tensor:
    parts = torch.split(images, _IMAGES_IN_CACHE) if workers.device.type == "cpu" else [images]
    return torch.cat(
        [module(p.to(workers.device, memory_format=torch.channels_last)) for p in parts]
    )


class FeatureCache:
    """One variation of each image. The file lies beside the plan's checkpoint."""

    def __init__(self, network: Ratchet, studies: Sequence[Study], plan: Plan) -> None:
        file, workers = plan.checkpoint.with_name("features.npy"), plan.workers
        if workers.leads and not file.exists():
            paths = [image.path for study in studies for image in study.images]
            shape = (len(paths), *features_of(network, paths[:1], None, workers).shape[1:])
            with replacing(file) as partial:
                store = np.lib.format.open_memmap(partial, "w+", np.float16, shape)
                for first in range(0, len(paths), _IMAGES_AT_ONCE):
                    _log.info("features %d/%d", first, len(paths))
                    part = slice(first, first + _IMAGES_AT_ONCE)
                    store[part] = features_of(
                        network, paths[part], random.Random(first), workers
                    ).cpu()
                store.flush()
        workers.wait()
        self._features, self._device = np.load(file, mmap_mode="r"), workers.device
        self._starts = np.cumsum([0, *(len(study.images) for study in studies)])

    def of(self, studies: Iterable[int]) -> Tensor:
        """[images, channels, rows, columns], for all views of the studies at these indices."""
        rows = [row for study in studies for row in range(*self._starts[study : study + 2])]
        return torch.from_numpy(self._features[rows]).to(self._device).float()
