"""Lowers a hierarchical checkpoint to what the engine runs, and lifts it again."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..canonical import Json, Step, decoder_config, scale_shift, token_config, unit_norm
from ..checkpoint import Shape, Weights
from . import layers
from .architecture import ANCHOR_ASPECTS, ANCHOR_SIDES, ANCHOR_VALUES, HierarchicalArchitecture
from .checkpoint import HierarchicalCheckpoint, weight_shapes
from .layers import Convolution


def lower(checkpoint: HierarchicalCheckpoint) -> tuple[Json, Weights]:
    """The config and the float32 tensors of a model file."""
    arch, weights = checkpoint.architecture, checkpoint.weights
    tensors = {"decoder.positions": arch.position_table(), "lungs.anchors": arch.anchors()}
    tensors |= {t.in_file: _as_matrix(weights[t.in_pytorch]) for t in layers.plain_tensors(arch)}
    for layer in layers.convolutions(arch):
        name = layer.name
        scale, shift = scale_shift(weights, f"{name}.norm", arch.batch_norm_epsilon)
        tensors[name] = _as_matrix(weights[f"{name}.conv.weight"]) * scale[:, None]
        tensors[f"{name}.bias"] = shift.astype(np.float32)
        if layer.separable:
            tensors[f"{name}.depthwise"] = _as_matrix(weights[f"{name}.depthwise.weight"])

    config = {
        "kind": "hierarchical",
        "views": arch.views,
        "lungs": _lung_finder(arch),
        "encoder": _crfenet(arch, "encoder", arch.rows, arch.columns).to_json(),
        "patches": _patch_embedder(arch),
        "abnormality": {"width": arch.abnormality_width, "threshold": arch.abnormality_threshold},
        "tagger": {
            "tags": arch.tags,
            "top": arch.top_tags,
            "heads": arch.tag_heads,
            "head_width": arch.tag_head_width,
            "width": arch.tag_width,
        },
        "decoder": decoder_config(arch) | {"impression_layers": arch.impression_layers or 0},
        "tokens": token_config(arch.impression_token),
    }
    return config, {name: np.ascontiguousarray(t, np.float32) for name, t in tensors.items()}


def lift(arch: HierarchicalArchitecture, tensors: Weights) -> Weights:
    """The inverse of `lower`: weights that compute the same, with BatchNorms that only shift."""
    shapes = dict(weight_shapes(arch))
    stored = {tensor.in_pytorch: tensor.in_file for tensor in layers.plain_tensors(arch)}
    weights: Weights = {}
    for layer in layers.convolutions(arch):
        name = layer.name
        stored[f"{name}.conv.weight"] = name
        if layer.separable:
            stored[f"{name}.depthwise.weight"] = f"{name}.depthwise"
        shift = tensors[f"{name}.bias"]
        weights |= unit_norm(f"{name}.norm", layer.outputs, 1, shift, arch.batch_norm_epsilon)
    return weights | {name: _as_shape(tensors[ours], shapes[name]) for name, ours in stored.items()}


def _as_matrix(array: NDArray[Any]) -> NDArray[Any]:
    return array.transpose(0, 2, 3, 1).reshape(len(array), -1) if array.ndim == 4 else array


def _as_shape(array: NDArray[Any], shape: Shape) -> NDArray[Any]:
    if len(shape) < 4:
        return array
    outputs, inputs, rows, columns = shape
    return array.reshape(outputs, rows, columns, inputs).transpose(0, 3, 1, 2)


class _Steps:
    """An image network in the making. Each method returns the buffer that it wrote."""

    def __init__(self, rows: int, columns: int) -> None:
        self.buffers: list[Json] = [{"rows": rows, "columns": columns, "channels": 1}]
        self.steps: list[Json] = []

    def to_json(self) -> Json:
        return {"buffers": self.buffers, "steps": self.steps}

    @property
    def last(self) -> int:
        return self.steps[-1]["target"] if self.steps else 0

    def chain(self, convolutions: Sequence[Convolution]) -> list[int]:
        return [self.convolve(layer, self.last, relu=True) for layer in convolutions]

    def convolve(self, layer: Convolution, source: int, *, relu: bool = False) -> int:
        op = "separable_convolution" if layer.separable else "convolution"
        target = self._buffer(source, layer.stride, layer.outputs)
        sizes = (source, layer.inputs, target, layer.outputs, layer.kernel, layer.stride)
        return self._add(Step(layer.name, op, *sizes, relu=relu), padding=layer.kernel // 2)

    def add_pooled(self, name: str, source: int, target: int, stride: int) -> int:
        """With a stride of 1, this is a plain sum."""
        channels = self.buffers[source]["channels"]
        step = Step(name, "max_pool", source, channels, target, channels, stride, stride)
        return self._add(step, overhang=True, add=True)

    def average(self, name: str, source: int) -> int:
        side, channels = self.buffers[source]["rows"], self.buffers[source]["channels"]
        target = self._buffer(source, side, channels)
        return self._add(Step(name, "average_pool", source, channels, target, channels, side))

    def _add(self, step: Step, **fields: int) -> int:
        self.steps.append(
            dataclasses.asdict(step) | {"padding": 0, "preactivation": False} | fields
        )
        return step.target

    def _buffer(self, source: int, stride: int, channels: int) -> int:
        grid = {
            axis: math.ceil(self.buffers[source][axis] / stride) for axis in ("rows", "columns")
        }
        self.buffers.append(grid | {"channels": channels})
        return len(self.buffers) - 1


def _lung_finder(arch: HierarchicalArchitecture) -> Json:
    steps, outputs = _Steps(arch.lung_size, arch.lung_size), []
    for index, grid in enumerate(steps.chain(layers.lung_layers(arch))[-len(ANCHOR_SIDES) :]):
        sizes = steps.buffers[grid]["channels"], len(ANCHOR_ASPECTS) * ANCHOR_VALUES
        outputs.append(steps.convolve(Convolution(f"lungs.heads.{index}", *sizes), grid))
    return steps.to_json() | {"outputs": outputs, "margin": arch.lung_margin}


def _crfenet(arch: HierarchicalArchitecture, network: str, rows: int, columns: int) -> _Steps:
    steps = _Steps(rows, columns)
    steps.chain(layers.stem(arch, network))
    for index, block in enumerate(layers.blocks(arch, network)):
        entering = steps.last
        _, result = steps.chain([block.first, block.second])
        if block.shortcut:
            total = steps.convolve(block.shortcut, entering)
            steps.add_pooled(f"{network}.blocks.{index}.pool", result, total, block.shortcut.stride)
    return steps


def _patch_embedder(arch: HierarchicalArchitecture) -> Json:
    steps = _crfenet(arch, "patches", arch.patch_size, arch.patch_size)
    mean = steps.average("patches.mean", steps.last)
    steps.convolve(Convolution("patches.embedding", arch.channels, arch.embedding_width, 1), mean)
    down, across = arch.patch_steps
    return steps.to_json() | {"step_down": down, "step_across": across}
