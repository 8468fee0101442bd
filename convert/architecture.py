"""The sizes and conventions that tell one RATCHET from another."""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from .findings import Finding

PAD_TOKEN, START_TOKEN, END_TOKEN = 0, 1, 2
MAX_POSITIONS = 256  # twice the authors' longest report
# The state dict entry in which the PyTorch definition saves its Architecture, as JSON bytes.
ARCHITECTURE_KEY = "architecture_json"
# A tag's gate opens within a quarter of a logit. A sharper one would magnify fp16's rounding.
GATE_SLOPE = 4.0
_MAX_LAYERS = 4096

Size = Annotated[int, msgspec.Meta(ge=1, le=2**20)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
PositionCode = Literal["interleaved", "split"]
_Sizes = TypeVar("_Sizes")


@dataclass(frozen=True)
class Architecture:
    """A RATCHET without its weights. The defaults are the paper's."""

    image_size: Size = 224
    resize: Literal["bilinear", "nearest", "area"] = "bilinear"
    views: Size = 1  # the most images of one study that the decoder attends to

    stem_channels: Size = 64
    blocks: tuple[Size, ...] = (6, 12, 24, 16)
    growth: Size = 32
    bottleneck: Size = 128
    batch_norm_epsilon: Share = 1.001e-5
    memory_relu: bool = True  # before and after the projection to the decoder's width
    observations: tuple[Finding, ...] = ()  # that a head judges, and tells the decoder
    tags: tuple[str, ...] = ()  # in files of format 1: what gates in the encoder tell the decoder

    layers: Size = 6
    width: Size = 512
    heads: Size = 8
    head_width: Size = 64
    ffn_width: Size = 2048
    vocabulary_size: Size = 17_734
    position_code: PositionCode = "interleaved"
    layer_norm_epsilon: Share = 1e-6
    ffn_negative_slope: Share = 0.0
    mask_pad_queries: bool = False  # Keras masks every score of a position that holds <pad>

    impression_token: Size | None = None  # ends the findings and begins the impression

    def __post_init__(self) -> None:
        if self.tags and not self.memory_relu:
            raise ValueError("a network with tags needs memory_relu.")
        if self.tags and self.observations:
            raise ValueError("a network has either tags or observations.")

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self))

    @classmethod
    def from_json(cls, text: str | bytes) -> Architecture:
        """Raises ValueError, TypeError or KeyError for what describes no RATCHET."""
        arch = from_fields(cls, json.loads(text))
        if arch.layers + sum(arch.blocks) > _MAX_LAYERS:
            raise ValueError(f"it has more than {_MAX_LAYERS} layers")
        return arch

    def block_channels(self) -> list[tuple[int, int]]:
        """The channels that enter and leave each dense block."""
        channels, entering = [], self.stem_channels
        for depth in self.blocks:
            leaving = entering + depth * self.growth
            channels.append((entering, leaving))
            entering = leaving // 2
        return channels

    def position_table(self) -> NDArray[np.float32]:
        return position_table(self.width, self.position_code)


def position_table(width: int, code: PositionCode) -> NDArray[np.float32]:
    """The sinusoidal position codes, as [positions, width]."""
    angles = np.arange(MAX_POSITIONS)[:, None] / 10_000 ** (np.arange(0, width, 2) / width)
    axis = 2 if code == "interleaved" else 1
    table = np.stack([np.sin(angles), np.cos(angles)], axis).reshape(MAX_POSITIONS, -1)
    return table[:, :width].astype(np.float32)


def from_fields(cls: type[_Sizes], fields: dict[str, Any]) -> _Sizes:
    """A dataclass from its JSON, with every value checked against its annotation."""
    if unknown := dict(fields).keys() - cls.__annotations__.keys():
        raise ValueError(f"it has the unknown field {min(unknown)}")
    return msgspec.convert(fields, cls)


PUBLISHED = {
    "paper": Architecture(),
    "wide": Architecture(
        head_width=512, position_code="split", layer_norm_epsilon=1e-3, mask_pad_queries=True
    ),
}
