"""Lowers a checkpoint to what the engine runs: fused image steps, and a plain decoder."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import ModelError
from .architecture import END_TOKEN, GATE_SLOPE, MAX_POSITIONS, PAD_TOKEN, START_TOKEN, Architecture
from .checkpoint import ATTENTION_PARTS, BATCH_NORM_PARTS, Checkpoint, Weights, weight_shapes
from .hierarchical.architecture import HierarchicalArchitecture

Json = dict[str, Any]
ScaleShift = tuple[NDArray[np.float64], NDArray[np.float64]]


def lower(checkpoint: Checkpoint) -> tuple[Json, Weights]:
    """The config and the float32 tensors of a model file."""
    arch = checkpoint.architecture
    encoder = _EncoderBuilder(checkpoint)
    encoder.add_densenet()
    tensors = {**encoder.tensors, "decoder.positions": arch.position_table()}
    tensors |= {ours: checkpoint.weights[theirs] for ours, theirs in _decoder_names(arch)}
    config = {
        "kind": "ratchet",
        "views": arch.views,
        "encoder": {"buffers": encoder.buffers, "steps": encoder.steps},
        "decoder": decoder_config(arch, arch.ffn_negative_slope, arch.mask_pad_queries),
        "tokens": token_config(arch.impression_token),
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
    weights = {theirs: tensors[ours] for ours, theirs in _decoder_names(arch)}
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


def _decoder_names(arch: Architecture) -> Iterator[tuple[str, str]]:
    """Each decoder tensor's name in a model file, and in a checkpoint."""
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

    yield "decoder.embedding", "decoder.embedding.weight"
    for ours, theirs in linears.items():
        yield from ((ours, f"{theirs}.weight"), (f"{ours}.bias", f"{theirs}.bias"))
    for ours, theirs in norms.items():
        yield from ((f"{ours}.scale", f"{theirs}.weight"), (f"{ours}.shift", f"{theirs}.bias"))


@dataclasses.dataclass(frozen=True)
class Step:
    name: str
    op: str
    source: int
    in_channels: int
    target: int
    out_channels: int
    kernel: int = 1
    stride: int = 1
    first_channel: int = 0
    relu: bool = False


class _EncoderBuilder:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self.arch, self.weights = checkpoint.architecture, checkpoint.weights
        self.buffers: list[Json] = []
        self.steps: list[Json] = []
        self.tensors: Weights = {}

    def add_densenet(self) -> None:
        arch = self.arch
        image = self._buffer(arch.image_size, 1)
        stem = self._buffer((arch.image_size + 1) // 2, arch.stem_channels)
        self._convolution("encoder.conv0", image, stem, stride=2, after="encoder.norm0")
        side = (arch.image_size + 3) // 4

        previous = stem
        for number, (entering, leaving) in enumerate(arch.block_channels(), 1):
            gates = len(arch.tags) if number == len(arch.blocks) else 0
            block = self._buffer(side, leaving + gates)
            if number == 1:
                self._pool("encoder.pool0", "max_pool", stem, block, kernel=3)
            else:
                self._transition(f"encoder.transition{number - 1}", previous, block)
            narrow = self._buffer(side, arch.bottleneck)
            for layer, channels in enumerate(range(entering, leaving, arch.growth), 1):
                name = f"encoder.denseblock{number}.denselayer{layer}"
                self._convolution(
                    f"{name}.conv1", block, narrow, before=f"{name}.norm1", after=f"{name}.norm2"
                )
                self._convolution(f"{name}.conv2", narrow, block, first_channel=channels)
            previous, side = block, side // 2
        self._projection(previous)

    def _transition(self, name: str, source: int, target: int) -> None:
        # Averaging commutes with a 1x1 convolution, and going first quarters its work.
        pooled = self._buffer(self.buffers[target]["rows"], self.buffers[source]["channels"])
        self._pool(f"{name}.pool", "average_pool", source, pooled, kernel=2, before=f"{name}.norm")
        self._convolution(f"{name}.conv", pooled, target)

    def _projection(self, source: int) -> None:
        name, relu = "encoder.projection", self.arch.memory_relu
        weight, bias = self.weights["projection.weight"], self.weights["projection.bias"]
        scale, shift = self._scale_shift("encoder.last_norm")
        if self.arch.tags:
            self._tagger(source)
            ones = np.ones(len(self.arch.tags))
            scale, shift = np.append(scale, -ones), np.append(shift, ones)
            weight = np.hstack([weight, self.weights["tagger.embedding.weight"]])
        if not relu:
            weight, bias = weight * scale, bias + weight @ shift
        memory = self._buffer(self.buffers[source]["rows"], len(weight))
        self._linear(name, source, memory, weight, bias, (scale, shift) if relu else None, relu)

    def _tagger(self, block: int) -> None:
        """Appends 1 - gate for each tag to every cell of `block`."""
        side, tags = self.buffers[block]["rows"], len(self.arch.tags)
        maps, sums = self._buffer(side, tags), self._buffer(side, tags)
        weight, bias = self.weights["tagger.evidence.weight"], self.weights["tagger.evidence.bias"]
        norm = self._scale_shift("encoder.last_norm")
        self._linear("encoder.tagger", block, maps, weight, bias, norm, relu=False)

        # This window covers the whole grid from every cell, so it needs no step to broadcast.
        window = 2 * side - 1
        self._add(Step("encoder.tagger.pool", "average_pool", maps, tags, sums, tags, window))

        # Two ReLUs make the clamp: relu(1 - relu(x)) = 1 - clamp(x, 0, 1).
        scale = np.full(tags, GATE_SLOPE * (window / side) ** 2)
        shift = 0.5 - GATE_SLOPE * self.weights["tagger.thresholds"].astype(np.float64)
        self._linear("encoder.gates", sums, block, -np.eye(tags), np.ones(tags), (scale, shift))

    def _linear(
        self,
        name: str,
        source: int,
        target: int,
        weight: NDArray[Any],
        bias: NDArray[Any],
        before: ScaleShift | None,
        relu: bool = True,
    ) -> None:
        """A 1x1 convolution that fills the last channels of `target`."""
        self.tensors |= {name: weight, f"{name}.bias": bias}
        outputs, inputs = weight.shape
        first = self.buffers[target]["channels"] - outputs
        step = Step(name, "convolution", source, inputs, target, outputs, first_channel=first)
        self._add(dataclasses.replace(step, relu=relu), before)

    def _pool(
        self, name: str, op: str, source: int, target: int, kernel: int, before: str | None = None
    ) -> None:
        channels = self.buffers[source]["channels"]
        step = Step(name, op, source, channels, target, channels, kernel, stride=2)
        self._add(step, self._scale_shift(before) if before else None)

    def _convolution(
        self,
        name: str,
        source: int,
        target: int,
        *,
        stride: int = 1,
        first_channel: int = 0,
        before: str | None = None,
        after: str | None = None,
    ) -> None:
        """`before` and `after` name BatchNorms, each of which a ReLU follows."""
        kernel = self.weights[f"{name}.weight"]
        outputs, inputs, size, _ = kernel.shape
        scale, shift = self._scale_shift(after) if after else (np.ones(outputs), np.zeros(outputs))
        self.tensors[name] = kernel.transpose(0, 2, 3, 1).reshape(outputs, -1) * scale[:, None]
        self.tensors[f"{name}.bias"] = shift
        step = Step(name, "convolution", source, inputs, target, outputs, size, stride)
        step = dataclasses.replace(step, first_channel=first_channel, relu=bool(after))
        self._add(step, self._scale_shift(before) if before else None)

    def _add(self, step: Step, before: ScaleShift | None = None) -> None:
        if before:
            scale, shift = before
            self.tensors[f"{step.name}.preactivation.scale"] = scale
            self.tensors[f"{step.name}.preactivation.shift"] = shift
        derived = {"padding": (step.kernel - 1) // 2, "preactivation": before is not None}
        self.steps.append(dataclasses.asdict(step) | derived)

    def _buffer(self, side: int, channels: int) -> int:
        self.buffers.append({"rows": side, "columns": side, "channels": channels})
        return len(self.buffers) - 1

    def _scale_shift(self, norm: str) -> ScaleShift:
        return scale_shift(self.weights, norm, self.arch.batch_norm_epsilon)
