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
_PERCENT_INSIDE_BORDERS = range(20, 85)  # of an axis; otherwise it is left whole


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


def part_of(pixels: Pixels, box: Box) -> Pixels:
    left, top, right, bottom = box
    return pixels[top:bottom, left:right]


def inside_borders(pixels: Pixels) -> Box:
    """The image without wide borders of one value."""
    top, bottom = _without_plain_ends(pixels)
    left, right = _without_plain_ends(pixels[top:bottom].T)
    return left, top, right, bottom


def lung_square(pixels: Pixels, size: int) -> Pixels:
    """What the lung finder sees."""
    return fit(part_of(pixels, inside_borders(pixels)), (size, size))


def lung_box(shares: NDArray[np.float32], pixels: Pixels, size: int) -> Box | None:
    """From the corners in shares of the lung finder's square to the image's own pixels."""
    x, y, _, _ = whole = inside_borders(pixels)
    rows, columns = part_of(pixels, whole).shape
    at = Placement.of((rows, columns), (size, size))

    def on_axis(share: float, start: int, length: int, extent: int) -> int:
        return min(max(_nearest((float(share) * size - start) * extent / length), 0), extent)

    left, right = (x + on_axis(share, at.left, at.columns, columns) for share in shares[::2])
    top, bottom = (y + on_axis(share, at.top, at.rows, rows) for share in shares[1::2])
    if min((bottom - top) / rows, (right - left) / columns) < _LEAST_LUNG_SHARE:
        return None
    return left, top, right, bottom


def crop_bounds(lungs: Box | None, pixels: Pixels, margin: float) -> Box:
    """The lungs with a margin, or the whole radiograph if there are none."""
    least_x, least_y, most_x, most_y = whole = inside_borders(pixels)
    if lungs is None:
        return whole
    left, top, right, bottom = lungs
    x, y = (_nearest(float(np.float32(margin)) * side) for side in (right - left, bottom - top))
    return (
        max(left - x, least_x),
        max(top - y, least_y),
        min(right + x, most_x),
        min(bottom + y, most_y),
    )


def crop(pixels: Pixels, lungs: Box | None, arch: HierarchicalArchitecture) -> Pixels:
    """What CRFENet and ADNet see."""
    bounds = crop_bounds(lungs, pixels, arch.lung_margin)
    return fit(part_of(pixels, bounds), (arch.rows, arch.columns))


def _without_plain_ends(lines: Pixels) -> tuple[int, int]:
    varied = np.flatnonzero(np.ptp(lines, axis=1))
    begin, end = (int(varied[0]), int(varied[-1]) + 1) if len(varied) else (0, 0)
    if 100 * (end - begin) // len(lines) in _PERCENT_INSIDE_BORDERS:
        return begin, end
    return 0, len(lines)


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
