"""Lowers a checkpoint to what the engine runs: fused image steps, and a plain decoder."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import ModelError
from .architecture import END_TOKEN, GATE_SLOPE, MAX_POSITIONS, PAD_TOKEN, START_TOKEN, Architecture
from .checkpoint import ATTENTION_PARTS, BATCH_NORM_PARTS, Checkpoint, Weights, weight_shapes
from .findings import head_config
from .hierarchical.architecture import HierarchicalArchitecture
from .image_steps import Json, NetworkBuilder, ScaleShift


def lower(checkpoint: Checkpoint) -> tuple[Json, Weights]:
    """The config and the float32 tensors of a model file."""
    arch = checkpoint.architecture
    encoder = DenseNetBuilder(arch, checkpoint.weights)
    weight, bias = (checkpoint.weights[f"projection.{part}"] for part in ("weight", "bias"))
    encoder.add_projection(weight, bias, arch.memory_relu, arch.memory_relu)
    tensors = {**encoder.tensors, "decoder.positions": arch.position_table()}
    tensors |= {ours: checkpoint.weights[theirs] for ours, theirs in _plain_names(arch)}
    config = {
        "kind": "ratchet",
        "views": arch.views,
        "encoder": encoder.to_json(),
        "decoder": decoder_config(arch, arch.ffn_negative_slope, arch.mask_pad_queries),
        "tokens": token_config(arch.impression_token),
        **head_config(arch.observations, "log_mean_exp"),
    }
    return config, {name: np.ascontiguousarray(t, np.float32) for name, t in tensors.items()}


def decoder_config(
    arch: Architecture | HierarchicalArchitecture,
    ffn_negative_slope: float = 0.0,
    mask_pad_queries: bool = False,
) -> Json:
    return {
        "layers": arch.layers,
        "width": arch.width,
        "heads": arch.heads,
        "head_width": arch.head_width,
        "ffn_width": arch.ffn_width,
        "vocabulary_size": arch.vocabulary_size,
        "positions": MAX_POSITIONS,
        "embedding_scale": math.sqrt(arch.width),
        "layer_norm_epsilon": arch.layer_norm_epsilon,
        "ffn_negative_slope": ffn_negative_slope,
        "mask_pad_queries": mask_pad_queries,
    }


def token_config(impression: int | None) -> Json:
    return {"pad": PAD_TOKEN, "start": START_TOKEN, "end": END_TOKEN, "impression": impression}


def scale_shift(weights: Weights, norm: str, epsilon: float) -> ScaleShift:
    """What a BatchNorm comes to once it is trained."""
    gain, bias, mean, variance = (
        weights[f"{norm}.{part}"].astype(np.float64) for part in BATCH_NORM_PARTS
    )
    if variance.min() < 0:
        raise ModelError(f"tensor '{norm}.running_var' is negative. Use another checkpoint.")
    scale = gain / np.sqrt(variance + epsilon)
    return scale, bias - mean * scale


def unit_norm(norm: str, channels: int, scale: Any, shift: Any, epsilon: float) -> Weights:
    """The inverse of `scale_shift`."""
    values = zip(BATCH_NORM_PARTS, (scale, shift, 0, 1 - epsilon), strict=True)
    return {f"{norm}.{part}": np.full(channels, value, np.float32) for part, value in values}


def lift(arch: Architecture, tensors: Weights) -> Weights:
    """The inverse of `lower`: weights that compute the same, with BatchNorms that only shift."""
    weights = {theirs: tensors[ours] for ours, theirs in _plain_names(arch)}
    shapes = dict(weight_shapes(arch))

    def set_norm(norm: str, scale: Any, shift: Any) -> None:
        (channels,) = shapes[f"{norm}.weight"]
        weights.update(unit_norm(norm, channels, scale, shift, arch.batch_norm_epsilon))

    def restore(step: str, before: str | None = None, after: str | None = None) -> None:
        if f"{step}.weight" in shapes:
            outputs, inputs, rows, columns = shapes[f"{step}.weight"]
            kernel = tensors[step].reshape(outputs, rows, columns, inputs)
            weights[f"{step}.weight"] = kernel.transpose(0, 3, 1, 2)
        if before:
            scale = tensors.get(f"{step}.preactivation.scale", 1)
            set_norm(before, scale, tensors.get(f"{step}.preactivation.shift", 0))
        if after:
            set_norm(after, 1, tensors[f"{step}.bias"])

    restore("encoder.conv0", after="encoder.norm0")
    for block, depth in enumerate(arch.blocks, 1):
        for layer in range(1, depth + 1):
            name = f"encoder.denseblock{block}.denselayer{layer}"
            restore(f"{name}.conv1", before=f"{name}.norm1", after=f"{name}.norm2")
            restore(f"{name}.conv2")
        if block < len(arch.blocks):
            restore(f"encoder.transition{block}.pool", before=f"encoder.transition{block}.norm")
            restore(f"encoder.transition{block}.conv")
    restore("encoder.tagger" if arch.tags else "encoder.projection", before="encoder.last_norm")
    projection, embedding = np.hsplit(tensors["encoder.projection"], [arch.block_channels()[-1][1]])
    weights["projection.weight"] = projection
    weights["projection.bias"] = tensors["encoder.projection.bias"]
    if arch.tags:
        weights["tagger.evidence.weight"] = tensors["encoder.tagger"]
        weights["tagger.evidence.bias"] = tensors["encoder.tagger.bias"]
        shift = tensors["encoder.gates.preactivation.shift"]
        weights["tagger.thresholds"] = (0.5 - shift) / GATE_SLOPE
        weights["tagger.embedding.weight"] = embedding
    return weights


def _plain_names(arch: Architecture) -> Iterator[tuple[str, str]]:
    """The names, in a model file and in a checkpoint, of the tensors that both hold alike."""
    linears, norms = {"decoder.output": "decoder.output"}, {}
    for layer in range(arch.layers):
        ours, theirs = f"decoder.{layer}", f"decoder.layers.{layer}"
        for kind in ("self", "cross"):
            for part in ATTENTION_PARTS:
                linears[f"{ours}.{kind}.{part}"] = f"{theirs}.{kind}_attention.{part}"
        for part in ("up", "down"):
            linears[f"{ours}.ffn.{part}"] = f"{theirs}.ffn_{part}"
        for kind in ("self", "cross", "ffn"):
            norms[f"{ours}.{kind}.norm"] = f"{theirs}.{kind}_norm"

    if arch.observations:
        linears["head"] = "head.evidence"
        yield "states", "head.states.weight"
    yield "decoder.embedding", "decoder.embedding.weight"
    for ours, theirs in linears.items():
        yield from ((ours, f"{theirs}.weight"), (f"{ours}.bias", f"{theirs}.bias"))
    for ours, theirs in norms.items():
        yield from ((f"{ours}.scale", f"{theirs}.weight"), (f"{ours}.shift", f"{theirs}.bias"))


class DenseNetBuilder(NetworkBuilder):
    """The steps up to the last dense block. `pixels` takes grey values to each input channel."""

    def __init__(
        self, arch: Architecture, weights: Weights, pixels: ScaleShift | None = None
    ) -> None:
        super().__init__(arch.image_size, arch.image_size)
        self.arch, self.weights = arch, weights
        image = self._normalise(*pixels) if pixels else 0
        previous = self.buffer(0, arch.stem_channels, stride=2)
        self._convolution("encoder.conv0", image, previous, after="encoder.norm0", stride=2)
        for number, (entering, leaving) in enumerate(arch.block_channels(), 1):
            gates = len(arch.tags) if number == len(arch.blocks) else 0
            block = self.buffer(previous, leaving + gates, stride=2, round_up=number == 1)
            if number == 1:
                self.pool("encoder.pool0", "max_pool", previous, block, kernel=3, stride=2)
            else:
                self._transition(f"encoder.transition{number - 1}", previous, block)
            narrow = self.buffer(block, arch.bottleneck)
            for layer, channels in enumerate(range(entering, leaving, arch.growth), 1):
                name = f"encoder.denseblock{number}.denselayer{layer}"
                self._convolution(f"{name}.conv1", block, narrow, f"{name}.norm1", f"{name}.norm2")
                self._convolution(f"{name}.conv2", narrow, block, first_channel=channels)
            previous = block

    def add_features(self) -> int:
        """Ends with the features after their ReLU. Returns their channels."""
        channels, norm = self.buffers[self.last]["channels"], self._scale_shift("encoder.last_norm")
        target = self.buffer(self.last, channels)
        self.pool("encoder.features", "average_pool", self.last, target, before=norm, kernel=1)
        return int(channels)

    def _normalise(self, scale: NDArray[Any], shift: NDArray[Any]) -> int:
        """A step of its own, since the first convolution pads with zeros after it."""
        # Values near 1 keep that convolution's weights within the precision of fp16.
        gain = np.abs([shift, scale + shift]).max()
        self.weights = self.weights | {
            "encoder.conv0.weight": self.weights["encoder.conv0.weight"] * gain
        }
        target = self.buffer(0, len(scale))
        return self.convolve("encoder.pixels", 0, target, scale[:, None] / gain, shift / gain)

    def _transition(self, name: str, source: int, target: int) -> None:
        # Averaging commutes with a 1x1 convolution, and going first quarters its work.
        pooled = self.buffer(target, self.buffers[source]["channels"])
        norm = self._scale_shift(f"{name}.norm")
        self.pool(f"{name}.pool", "average_pool", source, pooled, before=norm, kernel=2, stride=2)
        self._convolution(f"{name}.conv", pooled, target)

    def add_projection(
        self, weight: NDArray[Any], bias: NDArray[Any], relu_before: bool, relu_after: bool
    ) -> None:
        source = self.last
        scale, shift = self._scale_shift("encoder.last_norm")
        if self.arch.tags:
            self._tagger(source)
            ones = np.ones(len(self.arch.tags))
            scale, shift = np.append(scale, -ones), np.append(shift, ones)
            weight = np.hstack([weight, self.weights["tagger.embedding.weight"]])
        if not relu_before:
            weight, bias = weight * scale, bias + weight @ shift
        memory, norm = self.buffer(source, len(weight)), (scale, shift) if relu_before else None
        self.convolve(
            "encoder.projection", source, memory, weight, bias, before=norm, relu=relu_after
        )

    def _tagger(self, block: int) -> None:
        """Appends 1 - gate for each tag to every cell of `block`."""
        side, tags = self.buffers[block]["rows"], len(self.arch.tags)
        maps, sums = self.buffer(block, tags), self.buffer(block, tags)
        weight, bias = self.weights["tagger.evidence.weight"], self.weights["tagger.evidence.bias"]
        norm = self._scale_shift("encoder.last_norm")
        self.convolve("encoder.tagger", block, maps, weight, bias, before=norm)

        # This window covers the whole grid from every cell, so it needs no step to broadcast.
        window = 2 * side - 1
        self.pool("encoder.tagger.pool", "average_pool", maps, sums, kernel=window)

        # Two ReLUs make the clamp: relu(1 - relu(x)) = 1 - clamp(x, 0, 1).
        scale = np.full(tags, GATE_SLOPE * (window / side) ** 2)
        shift = 0.5 - GATE_SLOPE * self.weights["tagger.thresholds"].astype(np.float64)
        flip, first = (-np.eye(tags), np.ones(tags)), weight.shape[1]
        self.convolve(
            "encoder.gates",
            sums,
            block,
            *flip,
            before=(scale, shift),
            first_channel=first,
            relu=True,
        )

    def _convolution(
        self,
        name: str,
        source: int,
        target: int,
        before: str | None = None,
        after: str | None = None,
        **fields: Any,
    ) -> None:
        """`before` and `after` name BatchNorms, each of which a ReLU follows."""
        kernel = self.weights[f"{name}.weight"]
        outputs = len(kernel)
        scale, shift = self._scale_shift(after) if after else (np.ones(outputs), np.zeros(outputs))
        folded = kernel * scale[:, None, None, None]
        norm = self._scale_shift(before) if before else None
        self.convolve(name, source, target, folded, shift, before=norm, relu=bool(after), **fields)

    def _scale_shift(self, norm: str) -> ScaleShift:
        return scale_shift(self.weights, norm, self.arch.batch_norm_epsilon)
