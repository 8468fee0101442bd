"""Builds an image network as a model file holds it: buffers, fused steps and their tensors."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .checkpoint import Weights

Json = dict[str, Any]
ScaleShift = tuple[NDArray[np.float64], NDArray[np.float64]]


def as_matrix(array: NDArray[Any]) -> NDArray[Any]:
    """A PyTorch convolution's weight in the file's order. Any other array stays as it is."""
    return array.transpose(0, 2, 3, 1).reshape(len(array), -1) if array.ndim == 4 else array


class NetworkBuilder:
    """Buffers are numbered, and 0 is the image. Each step returns the buffer that it wrote."""

    def __init__(self, rows: int, columns: int) -> None:
        self.buffers: list[Json] = [{"rows": rows, "columns": columns, "channels": 1}]
        self.steps: list[Json] = []
        self.tensors: Weights = {}

    def to_json(self) -> Json:
        return {"buffers": self.buffers, "steps": self.steps}

    @property
    def last(self) -> int:
        return self.steps[-1]["target"] if self.steps else 0

    def buffer(self, like: int, channels: int, *, stride: int = 1, round_up: bool = True) -> int:
        """A new one, on the grid of `like` divided by `stride`."""
        slack = stride - 1 if round_up else 0
        grid = {axis: (self.buffers[like][axis] + slack) // stride for axis in ("rows", "columns")}
        self.buffers.append(grid | {"channels": channels})
        return len(self.buffers) - 1

    def convolve(
        self,
        name: str,
        source: int,
        target: int,
        weight: NDArray[Any],
        bias: NDArray[Any],
        *,
        depthwise: NDArray[Any] | None = None,
        before: ScaleShift | None = None,
        **fields: Any,
    ) -> int:
        """Takes weights as PyTorch has them, or a matrix for a 1x1 convolution.

        `before` is applied, with a ReLU, to what is read. `fields` are the step's own.
        """
        self.tensors |= {name: as_matrix(weight), f"{name}.bias": bias}
        op, kernel = "convolution", weight.shape[-1] if weight.ndim == 4 else 1
        if depthwise is not None:
            self.tensors[f"{name}.depthwise"] = as_matrix(depthwise)
            op, kernel = "separable_convolution", depthwise.shape[-1]
        sizes = {"kernel": kernel, "in_channels": weight.shape[1], "out_channels": len(weight)}
        return self._add(name, op, source, target, before, sizes | fields)

    def pool(
        self,
        name: str,
        op: str,
        source: int,
        target: int,
        *,
        before: ScaleShift | None = None,
        **fields: Any,
    ) -> int:
        sizes = dict.fromkeys(("in_channels", "out_channels"), self.buffers[source]["channels"])
        return self._add(name, op, source, target, before, sizes | fields)

    def add(self, name: str, source: int, target: int, stride: int = 1) -> int:
        """Adds `source` to `target`, max-pooled where `target` has the coarser grid."""
        window: Json = {"kernel": stride, "stride": stride, "padding": 0, "overhang": True}
        return self.pool(name, "max_pool", source, target, add=True, **window)

    def _add(
        self, name: str, op: str, source: int, target: int, before: ScaleShift | None, fields: Json
    ) -> int:
        if before:
            scale, shift = before
            self.tensors[f"{name}.preactivation.scale"] = scale
            self.tensors[f"{name}.preactivation.shift"] = shift
        step = {"name": name, "op": op, "source": source, "target": target, "first_channel": 0}
        step |= {"stride": 1, "padding": (fields["kernel"] - 1) // 2, "relu": False}
        self.steps.append(step | {"preactivation": before is not None} | fields)
        return target
