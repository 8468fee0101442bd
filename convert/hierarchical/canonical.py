"""Lowers a hierarchical checkpoint to what the engine runs, and lifts it again."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..canonical import decoder_config, scale_shift, token_config, unit_norm
from ..checkpoint import Shape, Weights
from ..findings import head_config
from ..image_steps import Json, NetworkBuilder, as_matrix
from . import layers
from .architecture import ANCHOR_SIDES, HierarchicalArchitecture
from .checkpoint import HierarchicalCheckpoint, weight_shapes
from .layers import Convolution


def lower(checkpoint: HierarchicalCheckpoint) -> tuple[Json, Weights]:
    """The config and the float32 tensors of a model file."""
    arch, weights = checkpoint.architecture, checkpoint.weights
    lungs = _Network(checkpoint, arch.lung_size, arch.lung_size)
    encoder = _Network(checkpoint, arch.rows, arch.columns)
    patches = _Network(checkpoint, arch.patch_size, arch.patch_size)
    outputs = lungs.add_lung_finder()
    encoder.add_crfenet("encoder")
    patches.add_patch_embedder()

    tensors = {"decoder.positions": arch.position_table(), "lungs.anchors": arch.anchors()}
    tensors |= {t.in_file: as_matrix(weights[t.in_pytorch]) for t in layers.plain_tensors(arch)}
    tensors |= lungs.tensors | encoder.tensors | patches.tensors
    for name in ("abnormality.near", "abnormality.whole"):
        weight, tensors[f"{name}.bias"] = _folded(weights, name, arch)
        tensors[name] = as_matrix(weight)
    if arch.observations:
        tensors["head"], tensors["head.bias"] = _tagger_of_one_cell(weights)

    down, across = arch.patch_steps
    config = {
        "kind": "hierarchical",
        "views": arch.views,
        "lungs": lungs.to_json() | {"outputs": outputs, "margin": arch.lung_margin},
        "encoder": encoder.to_json(),
        "patches": patches.to_json() | {"step_down": down, "step_across": across},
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
        **head_config(arch.observations, "mean"),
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


def _tagger_of_one_cell(weights: Weights) -> tuple[NDArray[Any], NDArray[Any]]:
    """With nothing else to attend to, TCNet is linear. That gives each finding its map."""
    weight, bias = (weights[f"tagger.attention.value.{part}"] for part in ("weight", "bias"))
    for layer in ("tagger.attention.output", "tagger.output"):
        outer = weights[f"{layer}.weight"]
        weight, bias = outer @ weight, outer @ bias + weights[f"{layer}.bias"]
    return weight, bias


def _as_shape(array: NDArray[Any], shape: Shape) -> NDArray[Any]:
    if len(shape) < 4:
        return array
    outputs, inputs, rows, columns = shape
    return array.reshape(outputs, rows, columns, inputs).transpose(0, 3, 1, 2)


class _Network(NetworkBuilder):
    def __init__(self, checkpoint: HierarchicalCheckpoint, rows: int, columns: int) -> None:
        super().__init__(rows, columns)
        self.arch, self.weights = checkpoint.architecture, checkpoint.weights

    def normalised(self, layer: Convolution, source: int, *, relu: bool) -> int:
        name, target = layer.name, self.buffer(source, layer.outputs, stride=layer.stride)
        weight, bias = _folded(self.weights, name, self.arch)
        depthwise = self.weights.get(f"{name}.depthwise.weight")
        return self.convolve(
            name, source, target, weight, bias, depthwise=depthwise, stride=layer.stride, relu=relu
        )

    def plain(self, name: str, source: int) -> int:
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return self.convolve(name, source, self.buffer(source, len(weight)), weight, bias)

    def chain(self, convolutions: Sequence[Convolution]) -> list[int]:
        return [self.normalised(layer, self.last, relu=True) for layer in convolutions]

    def add_crfenet(self, network: str) -> None:
        self.chain(layers.stem(self.arch, network))
        for index, block in enumerate(layers.blocks(self.arch, network)):
            entering = self.last
            _, result = self.chain([block.first, block.second])
            if block.shortcut:
                total = self.normalised(block.shortcut, entering, relu=False)
                self.add(f"{network}.blocks.{index}.pool", result, total, block.shortcut.stride)

    def add_lung_finder(self) -> list[int]:
        """Returns its outputs."""
        grids = self.chain(layers.lung_layers(self.arch))[-len(ANCHOR_SIDES) :]
        return [self.plain(f"lungs.heads.{index}", grid) for index, grid in enumerate(grids)]

    def add_patch_embedder(self) -> None:
        self.add_crfenet("patches")
        features, side = self.last, self.buffers[self.last]["rows"]
        mean = self.buffer(features, self.arch.channels, stride=side)
        self.pool("patches.mean", "average_pool", features, mean, kernel=side, padding=0)
        self.plain("patches.embedding", mean)


def _folded(
    weights: Weights, name: str, arch: HierarchicalArchitecture
) -> tuple[NDArray[Any], NDArray[Any]]:
    """A convolution's weight and bias, with its BatchNorm in them."""
    scale, shift = scale_shift(weights, f"{name}.norm", arch.batch_norm_epsilon)
    return weights[f"{name}.conv.weight"] * scale[:, None, None, None], shift
