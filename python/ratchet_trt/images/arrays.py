"""From numbers of any type and layout to grey values in [0, 1]."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _engine
from ..errors import ImageError

Pixels = NDArray[np.float32]

MAX_PIXELS = 100_000_000
BLANK = "is blank: every pixel has the same value."
CUT_OFF = "is cut off: its pixel data has no end. Copy it again."
NO_MEMORY = "needs more memory to decode than it may have."
_ROUNDING_SLACK = 1e-3
_SAMPLES_ACROSS = 48  # as in the engine, so that C and Python scale alike


def check_size(rows: int, columns: int) -> None:
    if rows * columns > MAX_PIXELS:
        raise ImageError(
            f"is too large: {columns} x {rows} pixels, above the limit of 100 megapixels."
        )
    if min(rows, columns) < 1:
        raise ImageError(f"is empty: {columns} x {rows} pixels.")


def check_frames(frames: int) -> None:
    if frames > 1:
        raise ImageError(f"has {frames} frames, but a radiograph has one.")


def check_not_blank(pixels: Pixels) -> None:
    # A coarse grid settles it for nearly every image.
    if all(part.min() == part.max() for part in (pixels[::32, ::32], pixels)):
        raise ImageError(BLANK)


def from_samples(samples: NDArray[Any]) -> Pixels:
    """For a file, whose author cannot be asked about the range of its floats: as a viewer does."""
    if samples.dtype.kind != "f":
        return from_array(samples)
    grey = _grey(samples)
    low, high = value_range(grey)
    is_scaled = low >= -_ROUNDING_SLACK and high <= 1 + _ROUNDING_SLACK
    if is_scaled:
        return from_array(grey)
    return scaled(grey, *grey_scale(coarse(grey), low, high, counts=False))


def from_array(array: NDArray[Any]) -> Pixels:
    """Scales integers by the range that they use. Floats must be in [0, 1] already."""
    if array.dtype.kind not in "uif":
        raise ImageError(f"holds {array.dtype}, but an image holds integers or floats.")
    grey = _grey(array)
    low, high = (0, 255) if array.dtype == np.uint8 else value_range(grey)
    if array.dtype.kind != "f":
        black, white = grey_scale(coarse(grey), low, high, counts=True)
        return scaled(grey, black, white, clip=low < black or white < high)
    if low < -_ROUNDING_SLACK or high > 1 + _ROUNDING_SLACK:
        raise ImageError(
            f"holds floats from {low:g} to {high:g}, so black and white are ambiguous. "
            "Scale the range to [0, 1], or pass the original integers."
        )
    in_range = low >= 0 and high <= 1
    return np.ascontiguousarray(grey if in_range else grey.clip(0, 1), np.float32)


def value_range(values: NDArray[Any]) -> tuple[float, float]:
    low, high = float(values.min()), float(values.max())
    if not np.isfinite([low, high]).all():
        raise ImageError("holds NaN or infinity.")
    return low, high


def coarse(values: NDArray[Any]) -> NDArray[Any]:
    """A few thousand pixels from an even grid, by which to judge them all."""
    down, across = (max(side // _SAMPLES_ACROSS, 1) for side in values.shape[:2])
    return values[down // 2 :: down, across // 2 :: across]


def grey_scale(sample: NDArray[Any], low: float, high: float, counts: bool) -> tuple[float, float]:
    """Black and white for values that come with no window. The engine's `tone.h` has the rule."""
    return _engine.grey_scale(sample.astype(np.float64).ravel().tolist(), low, high, counts)


def scaled(values: NDArray[Any], black: float, white: float, clip: bool = True) -> Pixels:
    pixels = values.astype(np.float32, order="C")
    if black:
        pixels -= np.float32(black)
    pixels /= np.float32(white - black or 1)
    return pixels.clip(0, 1, out=pixels) if clip else pixels


def turned(values: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Applies an EXIF or TIFF orientation."""
    if orientation in (5, 6, 7, 8):
        values = values.swapaxes(0, 1)
    down = -1 if orientation in (3, 4, 7, 8) else 1
    across = -1 if orientation in (2, 3, 6, 7) else 1
    return values[::down, ::across]


def _grey(array: NDArray[Any]) -> NDArray[Any]:
    """Drops a batch axis of one and alpha, and mixes colours as the RATCHET authors do."""
    shape = array.shape
    if array.ndim == 4 and shape[0] == 1:
        array = array[0]
    if array.ndim == 2:
        array = array[..., None]
    elif array.ndim == 3 and array.shape[2] > 4 and array.shape[0] in (1, 3, 4):
        array = np.moveaxis(array, 0, 2)
    if array.ndim != 3 or not 1 <= array.shape[2] <= 4:
        raise ImageError(
            f"has shape {list(shape)}, but an image is [rows, columns], with up to 4 channels "
            "first or last. Give the views of a study as a list."
        )
    check_size(*array.shape[:2])
    if array.shape[2] < 3:
        return array[..., 0]
    is_float = array.dtype.kind == "f"
    wide = np.float64 if is_float else np.int32 if array.itemsize <= 2 else np.int64
    weighted: NDArray[Any] = sum(
        (
            array[..., channel].astype(wide) * weight
            for channel, weight in enumerate((299, 587, 114))
        ),
        start=np.zeros((), wide),
    )
    grey: NDArray[Any] = weighted / 1000 if is_float else weighted // 1000
    return grey
