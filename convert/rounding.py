"""Between a model file's narrow tensors and float32."""

from __future__ import annotations

import numpy as np

from ..errors import ModelError
from .checkpoint import Weights

_ROW_SCALES = ".row_scales"
_TABLES = ("decoder.positions", "lungs.anchors")  # which stay fp32


def widened(stored: Weights) -> Weights:
    tensors = {
        name: array.astype(np.float32, copy=False)
        for name, array in stored.items()
        if not name.endswith(_ROW_SCALES)
    }
    for name in tensors:
        if name + _ROW_SCALES in stored:
            tensors[name] *= stored[name + _ROW_SCALES][:, None]
    return tensors


def narrowed(tensors: Weights, precision: str) -> Weights:
    """Rounds the matrices as the engine does when it loads a wider file. Vectors stay fp32."""
    rounded = dict(tensors)
    for name, tensor in tensors.items():
        if precision == "fp32" or tensor.ndim == 1 or name in _TABLES:
            continue
        largest = np.abs(tensor).max(axis=1)
        if precision == "int8" and name.startswith("decoder."):
            scales = np.maximum(largest / np.float32(127), np.finfo(np.float32).tiny)
            rounded[name] = np.rint(tensor / scales[:, None]).astype(np.int8)
            rounded[name + _ROW_SCALES] = scales
        elif largest.max() > np.finfo(np.float16).max:
            raise ModelError(
                f"tensor '{name}' holds {largest.max():g}, which is beyond the range of fp16. "
                "Use precision fp32."
            )
        else:
            rounded[name] = tensor.astype(np.float16)
    return rounded
