"""From a colour DICOM's samples to RGB or grey."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .arrays import coarse

_LUMA_AND_CHROMA = ("YBR_FULL", "YBR_FULL_422", "YBR_PARTIAL_420", "YBR_PARTIAL_422")
_FAR_GREYER = 4


def without_chroma(samples: NDArray[Any], stated: str) -> NDArray[Any]:
    """Headers mix up RGB and YCbCr. A radiograph is grey in only one of the two readings."""
    first, second, third = np.moveaxis(coarse(samples).astype(np.float64), 2, 0)
    neutral = 2 ** (8 * samples.itemsize - 1)
    tint_as_rgb = np.mean(abs(second - first) + abs(third - first))
    tint_as_ycbcr = np.mean(abs(second - neutral) + abs(third - neutral))
    if stated in _LUMA_AND_CHROMA:
        is_ycbcr = tint_as_ycbcr <= _FAR_GREYER * tint_as_rgb
    else:
        is_ycbcr = _FAR_GREYER * tint_as_ycbcr < tint_as_rgb
    return samples[..., 0] if is_ycbcr else samples
