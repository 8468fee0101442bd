"""Images that are on a GPU already, through `__cuda_array_interface__`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..base.gpu import runtime
from ..errors import ImageError
from .arrays import MAX_PIXELS

_MAX_BYTES = MAX_PIXELS * 4 * 8  # four channels of float64


def copy_to_host(interface: Mapping[str, Any]) -> NDArray[Any]:
    """The copy lets one pipeline check, scale and resize every image, wherever it came from."""
    shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
    if interface.get("mask") is not None or dtype.kind not in "uif":
        raise ImageError("is masked or holds no numbers, but an image holds integers or floats.")
    if 0 in shape:
        return np.empty(shape, dtype)
    strides = interface.get("strides") or [
        dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))
    ]
    reaches = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    before = -sum(reach for reach in reaches if reach < 0)
    size = sum(map(abs, reaches)) + dtype.itemsize
    if size > _MAX_BYTES:
        raise ImageError("is too large: above the limit of 100 megapixels.")
    data = runtime().read_memory(interface["data"][0] - before, size, interface.get("stream") or 0)
    return np.ndarray(shape, dtype, data, before, strides)
