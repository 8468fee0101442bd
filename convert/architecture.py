"""The sizes and conventions that tell one RATCHET from another."""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass
from types import UnionType
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray

PAD_TOKEN, START_TOKEN, END_TOKEN = 0, 1, 2
MAX_POSITIONS = 256  # twice the authors' longest report
# The state dict entry in which the PyTorch definition saves its Architecture, as JSON bytes.
ARCHITECTURE_KEY = "architecture_json"
# A tag's gate opens within a quarter of a logit. A sharper one would magnify fp16's rounding.
GATE_SLOPE = 4.0
_MAX_SIZE, _MAX_LAYERS = 2**20, 4096

PositionCode = Literal["interleaved", "split"]
_Sizes = TypeVar("_Sizes")


@dataclass(frozen=True)
class Architecture:
    """A RATCHET without its weights. The defaults are the paper's."""

    image_size: int = 224
    resize: Literal["bilinear", "nearest", "area"] = "bilinear"
    views: int = 1  # the most images of one study that the decoder attends to

    stem_channels: int = 64
    blocks: tuple[int, ...] = (6, 12, 24, 16)
    growth: int = 32
    bottleneck: int = 128
    batch_norm_epsilon: float = 1.001e-5
    memory_relu: bool = True  # before and after the projection to the decoder's width
    tags: tuple[str, ...] = ()  # what the encoder decides on, and tells the decoder

    layers: int = 6
    width: int = 512
    heads: int = 8
    head_width: int = 64
    ffn_width: int = 2048
    vocabulary_size: int = 17_734
    position_code: PositionCode = "interleaved"
    layer_norm_epsilon: float = 1e-6
    ffn_negative_slope: float = 0.0
    mask_pad_queries: bool = False  # Keras masks every score of a position that holds <pad>

    impression_token: int | None = None  # ends the findings and begins the impression

    def __post_init__(self) -> None:
        if self.tags and not self.memory_relu:
            raise ValueError("a network with tags needs memory_relu.")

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
    values = {name: tuple(v) if isinstance(v, list) else v for name, v in dict(fields).items()}
    hints = get_type_hints(cls)
    for name, value in values.items():
        if not _fits(value, hints[name]):
            raise ValueError(f"{name} cannot be {fields[name]!r}")
    return cls(**values)


def _fits(value: Any, kind: Any) -> bool:
    if get_origin(kind) is Literal:
        return value in get_args(kind)
    if get_origin(kind) is tuple:
        return isinstance(value, tuple) and all(_fits(part, get_args(kind)[0]) for part in value)
    if get_origin(kind) is UnionType:
        return any(_fits(value, option) for option in get_args(kind))
    if kind is float:
        return isinstance(value, int | float) and 0 <= value <= 1
    return isinstance(value, kind) and (kind is not int or 1 <= value <= _MAX_SIZE)


PUBLISHED = {
    "paper": Architecture(),
    "wide": Architecture(
        head_width=512, position_code="split", layer_norm_epsilon=1e-3, mask_pad_queries=True
    ),
}
