"""Random framing and contrast for whole batches, with the geometry kept for their targets."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional


def _uniform(low: float, high: float, *shape: int) -> Tensor:
    return torch.empty(shape).uniform_(low, high)


@dataclass(frozen=True)
class Framing:
    """For each image, an affine map from the result to the source, with both spanning -1 to 1."""

    maps: Tensor  # [images, 2, 3]

    @classmethod
    def random(
        cls,
        images: int,
        reach: tuple[float, float] = (0.85, 1.08),
        shift: float = 0.08,
        degrees: float = 6,
    ) -> Framing:
        """A `reach` above 1 zooms out."""
        scales = _uniform(*reach, images, 1) * _uniform(0.95, 1.05, images, 2)
        angles = _uniform(-1, 1, images) * math.radians(degrees)
        turns = torch.stack([angles.cos(), -angles.sin(), angles.sin(), angles.cos()], dim=1)
        linear = turns.view(-1, 2, 2) * scales[:, None]
        return cls(torch.cat([linear, _uniform(-shift, shift, images, 2, 1)], dim=2))

    def windows(self, centres: Tensor, shares: Tensor) -> Framing:
        """Parts of the results: `shares` of their width and height, round `centres` (x, y)."""
        linear, offsets = self.maps[..., :2], self.maps[..., 2:]
        return Framing(torch.cat([linear * shares, offsets + linear @ centres[..., None]], dim=2))

    def apply(self, images: Tensor, size: tuple[int, ...], padding: str = "zeros") -> Tensor:
        grid = functional.affine_grid(self.maps.to(images), [len(images), 1, *size], False)
        return functional.grid_sample(images, grid, padding_mode=padding, align_corners=False)

    def carry(self, boxes: Tensor) -> Tensor:
        """Where boxes, as corners in shares of the source, end up. It ignores the small turn."""
        linear, offsets = self.maps[..., :2], self.maps[..., 2]
        centres = torch.linalg.solve(linear, boxes[:, :2] + boxes[:, 2:] - 1 - offsets)
        halves = (boxes[:, 2:] - boxes[:, :2]) / linear.norm(dim=1)
        corners: Tensor = torch.cat([centres - halves, centres + halves], dim=1)
        return ((corners + 1) / 2).clamp(0, 1)


def vary_contrast(images: Tensor) -> Tensor:
    """Other windows and gammas, as other hospitals have them. Black stays black."""
    black, white, power = (
        _uniform(*limits, len(images), 1, 1, 1).to(images)
        for limits in ((0, 0.15), (0.9, 1.1), (-0.4, 0.7))
    )
    return ((images - black) / (white - black)).clamp_(1e-4, 1).log_().mul_(2**power).exp_()


def varied(images: Tensor) -> Tensor:
    return vary_contrast(Framing.random(len(images)).apply(images, images.shape[2:]))
