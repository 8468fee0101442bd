"""What the starter sees in each crop, for the image networks to learn."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...api.loading import find_model
from ...convert.networks import Ratchet
from ...convert.stored_model import read_ratchet
from .pictures import Cache

_COMPONENTS = 96
_SAMPLE = 256  # images, from which the components and scales are found


class Teacher(nn.Module):
    """Crops to maps [images, channels, rows, columns], each channel scaled to about 1.

    The first is how much a cell looks like any finding. The others are the evidence for each of
    the starter's findings, and its features' principal components.
    """

    def __init__(self) -> None:
        super().__init__()
        self.starter = Ratchet.from_checkpoint(read_ratchet(find_model("starter")))
        self._scaling: tuple[Tensor, Tensor] | None = None

    def maps(self, crops: Cache) -> Cache:
        self.to(crops.workers.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

        def look(images: Tensor) -> Tensor:
            centre, directions = self._scaling = self._scaling or self._fit(crops)
            return ((self._features(images) - centre) @ directions).permute(0, 3, 1, 2)

        return crops.through("teacher", self, look)

    def _features(self, crops: Tensor) -> Tensor:
        size = self.starter.arch.image_size
        images = functional.interpolate(crops, (size, size), mode="bilinear", antialias=True)
        parts = torch.split(images.contiguous(memory_format=torch.channels_last), 4)
        features = torch.cat([self.starter.encoder(part) for part in parts])
        return self.starter.project(features).reshape(len(crops), *features.shape[2:], -1)

    def _fit(self, crops: Cache) -> tuple[Tensor, Tensor]:
        assert self.starter.head, "the starter has one"
        sample = range(0, len(crops), -(-len(crops) // _SAMPLE))
        cells = self._features(crops[sample]).flatten(0, 2)
        centre = cells.mean(0)
        covariance = (cells - centre).T @ (cells - centre) / len(cells)
        components = torch.linalg.eigh(covariance).eigenvectors[:, -_COMPONENTS:]
        evidence = self.starter.head.evidence.weight.T
        directions = torch.cat([evidence.mean(1, True), evidence, components], 1)
        spreads = ((covariance @ directions) * directions).sum(0).sqrt()
        return centre, directions / spreads.clamp(min=1e-3)
