"""The one form in which every source reaches the writer."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..errors import ModelError
from .architecture import Architecture
from .drafts import Ngrams
from .findings import STATES
from .hierarchical.architecture import HierarchicalArchitecture
from .tokenizer import SPECIAL_TOKENS, Tokenizer

Weights = dict[str, NDArray[Any]]
Shape = tuple[int, ...]

NOT_FOR_DIAGNOSIS = "Research and drafting only. Not a medical device, and not for diagnosis."
BATCH_NORM_PARTS = ("weight", "bias", "running_mean", "running_var")
ATTENTION_PARTS = ("query", "key", "value", "output")

_Sizes = TypeVar("_Sizes", Architecture, HierarchicalArchitecture)
AnyKind = TypeVar("AnyKind", bound="BaseCheckpoint[Any]")


@dataclass(frozen=True)
class BaseCheckpoint(ABC, Generic[_Sizes]):
    """A network's weights under its PyTorch names and shapes, checked whole."""

    architecture: _Sizes
    weights: Weights
    tokenizer: Tokenizer
    card: Mapping[str, str] = field(default_factory=dict)
    drafts: Sequence[Ngrams] = ()

    def __post_init__(self) -> None:
        shapes = dict(self.shapes())
        for name, shape in shapes.items():
            array = require(self.weights, name)
            if array.shape != shape:
                raise ModelError(
                    f"tensor '{name}' has shape {list(array.shape)}, but the rest of the network "
                    f"needs {list(shape)}."
                )
            if not np.isfinite(array).all():
                raise ModelError(f"tensor '{name}' holds NaN or infinity. Use another checkpoint.")
        if spare := self.weights.keys() - shapes.keys():
            raise ModelError(f"tensor '{min(spare)}' has no place in this network.")
        if self.tokenizer.tokens[:3] != SPECIAL_TOKENS[:3]:
            raise ModelError(
                f"the tokenizer {self.tokenizer.origin} must be a byte-level BPE that begins with "
                f"<pad>, <s> and </s>, but begins with {list(self.tokenizer.tokens[:3])}."
            )
        if len(self.tokenizer.tokens) != self.architecture.vocabulary_size:
            raise ModelError(
                f"the tokenizer {self.tokenizer.origin} has {len(self.tokenizer.tokens)} tokens, "
                f"but the network's vocabulary has {self.architecture.vocabulary_size}. "
                "Give --tokenizer the one that it was trained with."
            )

    @abstractmethod
    def shapes(self) -> Iterator[tuple[str, Shape]]: ...

    def with_card(self: AnyKind, entries: Mapping[str, str]) -> AnyKind:
        return dataclasses.replace(self, card={**self.card, **entries})


class Checkpoint(BaseCheckpoint[Architecture]):
    """Weights under the names and shapes of `networks.Ratchet`."""

    def shapes(self) -> Iterator[tuple[str, Shape]]:
        return weight_shapes(self.architecture)


def require(weights: Weights, name: str) -> NDArray[Any]:
    if name not in weights:
        raise ModelError(f"tensor '{name}' is missing, so this is not a whole RATCHET checkpoint.")
    return weights[name]


def encoder_shapes(arch: Architecture, colours: int = 1) -> Iterator[tuple[str, Shape]]:
    def batch_norm(name: str, channels: int) -> Iterator[tuple[str, Shape]]:
        return ((f"{name}.{part}", (channels,)) for part in BATCH_NORM_PARTS)

    yield "encoder.conv0.weight", (arch.stem_channels, colours, 7, 7)
    yield from batch_norm("encoder.norm0", arch.stem_channels)
    for block, (entering, leaving) in enumerate(arch.block_channels(), 1):
        for layer, channels in enumerate(range(entering, leaving, arch.growth), 1):
            name = f"encoder.denseblock{block}.denselayer{layer}"
            yield from batch_norm(f"{name}.norm1", channels)
            yield f"{name}.conv1.weight", (arch.bottleneck, channels, 1, 1)
            yield from batch_norm(f"{name}.norm2", arch.bottleneck)
            yield f"{name}.conv2.weight", (arch.growth, arch.bottleneck, 3, 3)
        if block < len(arch.blocks):
            yield from batch_norm(f"encoder.transition{block}.norm", leaving)
            yield f"encoder.transition{block}.conv.weight", (leaving // 2, leaving, 1, 1)
        else:
            yield from batch_norm("encoder.last_norm", leaving)


def weight_shapes(arch: Architecture) -> Iterator[tuple[str, Shape]]:
    def affine(name: str, *shape: int) -> Iterator[tuple[str, Shape]]:
        yield f"{name}.weight", shape
        yield f"{name}.bias", shape[:1]

    yield from encoder_shapes(arch)
    leaving = arch.block_channels()[-1][1]
    yield from affine("projection", arch.width, leaving)
    if arch.tags:
        yield from affine("tagger.evidence", len(arch.tags), leaving)
        yield "tagger.thresholds", (len(arch.tags),)
        yield "tagger.embedding.weight", (arch.width, len(arch.tags))
    if arch.observations:
        yield from affine("head.evidence", len(arch.observations), arch.width)
        yield "head.states.weight", (len(STATES) * len(arch.observations), arch.width)

    inner = arch.heads * arch.head_width
    yield "decoder.embedding.weight", (arch.vocabulary_size, arch.width)
    for layer in range(arch.layers):
        name = f"decoder.layers.{layer}"
        for kind in ("self", "cross"):
            for part in ATTENTION_PARTS:
                shape = (arch.width, inner) if part == "output" else (inner, arch.width)
                yield from affine(f"{name}.{kind}_attention.{part}", *shape)
            yield from affine(f"{name}.{kind}_norm", arch.width)
        yield from affine(f"{name}.ffn_up", arch.ffn_width, arch.width)
        yield from affine(f"{name}.ffn_down", arch.width, arch.ffn_width)
        yield from affine(f"{name}.ffn_norm", arch.width)
    yield from affine("decoder.output", arch.vocabulary_size, arch.width)


def measure(weights: Weights, conventions: Architecture, heads: int) -> Architecture:
    """`conventions`, with every size taken from the tensors."""
    inner = _outputs(weights, "decoder.layers.0.self_attention.query")
    if heads < 1 or inner % heads:
        raise ModelError(
            f"its attention is {inner} wide, which cannot be split into {heads} heads. "
            "Give the number that it was trained with as --heads."
        )
    return dataclasses.replace(
        measure_encoder(weights, conventions),
        layers=_count(weights, "decoder.layers.{}.ffn_up.weight", 0),
        width=_outputs(weights, "projection"),
        heads=heads,
        head_width=inner // heads,
        ffn_width=_outputs(weights, "decoder.layers.0.ffn_up"),
        vocabulary_size=_outputs(weights, "decoder.output"),
    )


def measure_encoder(weights: Weights, conventions: Architecture) -> Architecture:
    blocks = _count(weights, "encoder.denseblock{}.denselayer1.conv1.weight", 1)
    return dataclasses.replace(
        conventions,
        stem_channels=_outputs(weights, "encoder.conv0"),
        blocks=tuple(
            _count(weights, f"encoder.denseblock{block}.denselayer{{}}.conv1.weight", 1)
            for block in range(1, blocks + 1)
        ),
        growth=_outputs(weights, "encoder.denseblock1.denselayer1.conv2"),
        bottleneck=_outputs(weights, "encoder.denseblock1.denselayer1.conv1"),
    )


def _outputs(weights: Weights, name: str) -> int:
    array = require(weights, f"{name}.weight")
    if array.ndim == 0 or array.size == 0:
        raise ModelError(f"tensor '{name}.weight' is empty.")
    return len(array)


def _count(weights: Weights, pattern: str, first: int) -> int:
    found = 0
    while pattern.format(first + found) in weights:
        found += 1
    return found
