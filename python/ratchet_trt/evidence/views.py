"""What a report remembers of its images."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..images.arrays import Pixels

Box: TypeAlias = tuple[int, int, int, int]

_THUMBNAIL_SIDE = 512


@dataclass(frozen=True, eq=False)
class View:
    """One image of a study."""

    size: tuple[int, int]
    """Width and height, as `read_image` returns it."""
    thumbnail: NDArray[np.uint8] = field(repr=False)
    """A copy of at most 512 pixels a side."""
    grid: tuple[float, float, float, float] | None = None
    """Left, top, right and bottom of the attention grid, padding included. None if not read."""
    crop: Box | None = None
    """All that a model which crops saw of it, such as the lungs with a margin."""
    patches: Sequence[Box] = field(default=(), repr=False)
    """Where the patches of `Report.patch_map` lie, row by row. They overlap."""
    is_chest: bool = True
    """Whether the guard took it for a chest radiograph."""

    @classmethod
    def of(cls, pixels: Pixels, is_chest: bool = True) -> View:
        rows, columns = pixels.shape
        step = min(math.ceil(max(rows, columns) / _THUMBNAIL_SIDE), rows, columns)
        thumbnail = eight_bit(_shrunk(pixels, step) if step > 1 else pixels)
        return cls((columns, rows), thumbnail, is_chest=is_chest)


def eight_bit(pixels: Pixels) -> NDArray[np.uint8]:
    # The cast truncates, so the extra half keeps an 8-bit source exact without a pass to round.
    grey = np.empty(pixels.shape, np.uint8)
    np.multiply(pixels, np.float32(255.5), out=grey, casting="unsafe")
    return grey


def _shrunk(pixels: Pixels, step: int) -> Pixels:
    """Averages two opposite pixels of each block, since every report pays for this."""
    rows, columns = (side - side % step for side in pixels.shape)
    near, far = step // 4, step - 1 - step // 4
    total = pixels[near:rows:step, near:columns:step] + pixels[far:rows:step, far:columns:step]
    total *= 0.5
    return total
