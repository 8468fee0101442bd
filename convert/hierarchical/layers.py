"""Every layer of a hierarchical model: its shape, and its names in PyTorch and in a model file."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from ..checkpoint import ATTENTION_PARTS, Shape
from .architecture import (
    ANCHOR_ASPECTS,
    ANCHOR_SIDES,
    ANCHOR_VALUES,
    PATCHES_PER_SIDE,
    HierarchicalArchitecture,
)


@dataclass(frozen=True)
class Convolution:
    """One with a BatchNorm, which the file holds folded in."""

    name: str
    inputs: int
    outputs: int
    kernel: int = 3
    stride: int = 1
    separable: bool = False


@dataclass(frozen=True)
class Block:
    """Two separable convolutions, and unless it is the tail, the shortcut round them."""

    first: Convolution
    second: Convolution
    shortcut: Convolution | None


@dataclass(frozen=True)
class PlainTensor:
    """One that the file holds as it is, but for a kernel's order."""

    in_file: str
    in_pytorch: str
    shape: Shape


def lung_layers(arch: HierarchicalArchitecture) -> list[Convolution]:
    return _chain("lungs.layers", arch.lung_widths, arch.lung_strides)


def stem(arch: HierarchicalArchitecture, network: str) -> list[Convolution]:
    return _chain(f"{network}.stem", arch.stem_widths, arch.stem_strides)


def blocks(arch: HierarchicalArchitecture, network: str) -> Iterator[Block]:
    """Of "encoder", which is CRFENet, or of "patches", its reduced form."""

    def pair(name: str, inputs: int, outputs: int) -> tuple[Convolution, Convolution]:
        return (
            Convolution(f"{name}.first", inputs, outputs, separable=True),
            Convolution(f"{name}.second", outputs, outputs, separable=True),
        )

    strides = arch.block_strides if network == "encoder" else arch.patch_block_strides
    widths = itertools.pairwise((arch.stem_widths[-1], *arch.block_widths))
    for index, (sizes, stride) in enumerate(zip(widths, strides, strict=True)):
        name = f"{network}.blocks.{index}"
        yield Block(*pair(name, *sizes), Convolution(f"{name}.shortcut", *sizes, 1, stride))
    yield Block(*pair(f"{network}.tail", arch.channels, arch.channels), None)


def convolutions(arch: HierarchicalArchitecture) -> Iterator[Convolution]:
    yield from lung_layers(arch)
    for network in ("encoder", "patches"):
        yield from stem(arch, network)
        for block in blocks(arch, network):
            yield from filter(None, (block.first, block.second, block.shortcut))
    width = arch.abnormality_width
    yield Convolution("abnormality.near", arch.embedding_width, width)
    yield Convolution("abnormality.whole", width, width, PATCHES_PER_SIDE)


def plain_tensors(arch: HierarchicalArchitecture) -> Iterator[PlainTensor]:
    for index, width in enumerate(arch.lung_widths[-len(ANCHOR_SIDES) :]):
        outputs = len(ANCHOR_ASPECTS) * ANCHOR_VALUES
        yield from _linear(f"lungs.heads.{index}", (outputs, width, 3, 3))
    yield from _linear("patches.embedding", (arch.embedding_width, arch.channels))
    yield from _linear("abnormality.output", (1, arch.abnormality_width))
    yield from _linear("abnormality.patch", (1, arch.embedding_width))

    tags, inner = len(arch.tags), arch.tag_heads * arch.tag_head_width
    for part in ATTENTION_PARTS:
        shape = (arch.tag_width, inner) if part == "output" else (inner, arch.channels)
        yield from _linear(f"tagger.attention.{part}", shape)
    yield from _linear("tagger.output", (tags, arch.tag_width))
    if not arch.observations:
        yield PlainTensor("tagger.thresholds", "tagger.thresholds", (tags,))

    yield from _linear("data_encoder.projection", (arch.width, arch.channels))
    for name, rows in (("tag_encoder", arch.tag_embeddings), ("decoder", arch.vocabulary_size)):
        yield PlainTensor(f"{name}.embedding", f"{name}.embedding.weight", (rows, arch.width))
    yield from _layer(arch, "data_encoder", "data_encoder", ("cells", "views"))
    yield from _layer(arch, "tag_encoder", "tag_encoder", ("attention",))
    for n in range(arch.layers):
        yield from _layer(arch, f"decoder.{n}", f"decoder.findings.{n}", ("self", "cross", "tags"))
    for n in range(arch.impression_layers or 0):
        name = f"decoder.impression.{n}"
        yield from _layer(arch, name, name, ("self", "cross"))
    yield from _linear("decoder.output", (arch.vocabulary_size, arch.width))


def _chain(name: str, widths: tuple[int, ...], strides: tuple[int, ...]) -> list[Convolution]:
    sizes = zip(itertools.pairwise((1, *widths)), strides, strict=True)
    return [Convolution(f"{name}.{n}", *pair, 3, stride) for n, (pair, stride) in enumerate(sizes)]


def _linear(name: str, shape: Shape, in_pytorch: str | None = None) -> Iterator[PlainTensor]:
    yield PlainTensor(name, f"{in_pytorch or name}.weight", shape)
    yield PlainTensor(f"{name}.bias", f"{in_pytorch or name}.bias", shape[:1])


def _layer(
    arch: HierarchicalArchitecture, in_file: str, in_pytorch: str, attentions: tuple[str, ...]
) -> Iterator[PlainTensor]:
    width, inner = arch.width, arch.heads * arch.head_width
    attention = dict.fromkeys(ATTENTION_PARTS, (inner, width)) | {"output": (width, inner)}
    feed_forward = {"up": (arch.ffn_width, width), "down": (width, arch.ffn_width)}
    for sublayer, parts in (dict.fromkeys(attentions, attention) | {"ffn": feed_forward}).items():
        ours, theirs = f"{in_file}.{sublayer}", f"{in_pytorch}.{sublayer.replace('self', 'text')}"
        for part, shape in parts.items():
            yield from _linear(f"{ours}.{part}", shape, f"{theirs}.{part}")
        yield PlainTensor(f"{ours}.norm.scale", f"{theirs}.norm.weight", (width,))
        yield PlainTensor(f"{ours}.norm.shift", f"{theirs}.norm.bias", (width,))
