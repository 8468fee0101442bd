"""From a radiograph to the networks' inputs, in NumPy: the reference for the engine's crop."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .architecture import HierarchicalArchitecture

Pixels = NDArray[np.float32]
Box = tuple[int, int, int, int]  # left, top, right and bottom; the last two are exclusive

_LEAST_LUNG_SHARE = 0.2  # of the image's width and height; a smaller box is a mistake


@dataclass(frozen=True)
class Placement:
    """Where an image lies once it is fitted into a frame."""

    top: int
    left: int
    rows: int
    columns: int

    @classmethod
    def of(cls, image: tuple[int, ...], frame: tuple[int, int]) -> Placement:
        axis = 0 if image[0] * frame[1] >= image[1] * frame[0] else 1  # that fills the frame
        rows, columns = (max(_nearest(side * frame[axis] / image[axis]), 1) for side in image)
        return cls((frame[0] - rows) // 2, (frame[1] - columns) // 2, rows, columns)


def fit(pixels: Pixels, frame: tuple[int, int]) -> Pixels:
    """Resized by area with its aspect ratio, and centred on black."""
    at = Placement.of(pixels.shape, frame)
    framed = np.zeros(frame, np.float32)
    resized = _resample(_resample(pixels, at.rows).T, at.columns).T
    framed[at.top : at.top + at.rows, at.left : at.left + at.columns] = resized
    return framed


def lung_box(shares: NDArray[np.float32], image: tuple[int, ...], size: int) -> Box | None:
    """From the corners in shares of the lung finder's square to the image's own pixels."""
    at = Placement.of(image, (size, size))

    def on_axis(share: float, start: int, length: int, extent: int) -> int:
        return min(max(_nearest((float(share) * size - start) * extent / length), 0), extent)

    left, right = (on_axis(share, at.left, at.columns, image[1]) for share in shares[::2])
    top, bottom = (on_axis(share, at.top, at.rows, image[0]) for share in shares[1::2])
    if min((bottom - top) / image[0], (right - left) / image[1]) < _LEAST_LUNG_SHARE:
        return None
    return left, top, right, bottom


def crop_bounds(lungs: Box | None, image: tuple[int, ...], margin: float) -> Box:
    """The lungs with a margin, or the whole image if there are none."""
    rows, columns = image
    if lungs is None:
        return 0, 0, columns, rows
    left, top, right, bottom = lungs
    x, y = (_nearest(float(np.float32(margin)) * side) for side in (right - left, bottom - top))
    return max(left - x, 0), max(top - y, 0), min(right + x, columns), min(bottom + y, rows)


def crop(pixels: Pixels, lungs: Box | None, arch: HierarchicalArchitecture) -> Pixels:
    """What CRFENet and ADNet see."""
    left, top, right, bottom = crop_bounds(lungs, pixels.shape, arch.lung_margin)
    return fit(pixels[top:bottom, left:right], (arch.rows, arch.columns))


def _resample(pixels: Pixels, rows: int) -> Pixels:
    """Each new row is the mean of what it covers: a difference of the running sum."""
    edges = np.linspace(0, len(pixels), rows + 1)
    whole = np.minimum(edges.astype(int), len(pixels) - 1)
    sums = pixels.cumsum(axis=0, dtype=np.float64)[whole]
    sums -= (whole + 1 - edges)[:, None] * pixels[whole]
    means: Pixels = (np.diff(sums, axis=0) * (rows / len(pixels))).astype(np.float32)
    return means


def _nearest(value: float) -> int:
    return math.floor(value + 0.5)
