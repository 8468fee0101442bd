"""The sizes of a hierarchical model."""

from __future__ import annotations

import dataclasses
import json
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..architecture import Share, Size, from_fields, position_table
from ..findings import STATES, Finding

PATCHES_PER_SIDE = 4
NORMAL_TAG = "normal"  # its id follows the last tag's
ANCHOR_SIDES = (0.55, 0.8)  # on the lung finder's last two grids, as shares of its input
ANCHOR_ASPECTS = (0.8, 1.25)
ANCHOR_VALUES = 5  # a logit, and offsets to the anchor's centre x, centre y, width and height


@dataclass(frozen=True)
class HierarchicalArchitecture:
    """A hierarchical model without its weights. The defaults are the published ones."""

    rows: Size = 313
    columns: Size = 306
    views: Size = 5

    # The SSD, whose sizes the paper does not give
    lung_size: Size = 128
    lung_widths: tuple[Size, ...] = (16, 24, 32, 48, 64, 64, 64)
    lung_strides: tuple[Size, ...] = (2, 2, 2, 2, 1, 2, 2)
    lung_margin: Share = 0.05  # of the box, on each side of the crop

    # CRFENet
    stem_widths: tuple[Size, ...] = (32, 32, 64)
    stem_strides: tuple[Size, ...] = (1, 2, 1)
    block_widths: tuple[Size, ...] = (128, 256, 256, 512)
    block_strides: tuple[Size, ...] = (2, 2, 2, 2)
    batch_norm_epsilon: Share = 1e-5

    # ADNet
    patch_size: Size = 128
    patch_steps: tuple[Size, ...] = (47, 45)  # down and across
    patch_block_strides: tuple[Size, ...] = (1, 2, 2, 2)
    embedding_width: Size = 512
    abnormality_width: Size = 512
    abnormality_threshold: Share = 0.5

    # TCNet
    tags: tuple[str, ...] = tuple(f"tag {number}" for number in range(1, 238))
    observations: tuple[Finding, ...] = ()  # none, or one for each tag
    top_tags: Size = 16
    tag_heads: Size = 8
    tag_head_width: Size = 256
    tag_width: Size = 256

    # RGNet
    layers: Size = 1
    impression_layers: Size | None = 1  # without them, one decoder writes both sections
    width: Size = 256
    heads: Size = 8
    head_width: Size = 32
    ffn_width: Size = 256
    vocabulary_size: Size = 1000
    layer_norm_epsilon: Share = 1e-6
    impression_token: Size = 203  # the line break of a tokenizer that begins with every byte

    def __post_init__(self) -> None:
        lists = [
            (self.lung_widths, self.lung_strides, len(ANCHOR_SIDES)),
            (self.stem_widths, self.stem_strides, 1),
            (self.block_widths, self.block_strides, 1),
            (self.block_widths, self.patch_block_strides, 1),
        ]
        if any(len(a) != len(b) or len(a) < least for a, b, least in lists):
            raise ValueError("each image network needs a stride for each of its widths.")
        if len(self.patch_steps) != 2:
            raise ValueError("patch_steps needs one step down and one across.")
        if self.observations and tuple(each.name for each in self.observations) != self.tags:
            raise ValueError("the observations must be those of the tags.")

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self))

    @classmethod
    def from_json(cls, text: str | bytes) -> HierarchicalArchitecture:
        """Raises ValueError, TypeError or KeyError for what describes no such model."""
        return from_fields(cls, json.loads(text))

    @property
    def channels(self) -> int:
        """Of CRFENet's features."""
        return self.block_widths[-1]

    @property
    def tag_embeddings(self) -> int:
        """Each finding's states and ADNet's two verdicts, or else each tag and "normal"."""
        return len(STATES) * len(self.tags) + 2 if self.observations else len(self.tags) + 1

    def patch_corners(self) -> list[tuple[int, int]]:
        """Each patch's top and left, row by row."""
        down, across = self.patch_steps
        places = range(PATCHES_PER_SIDE)
        return [(row * down, column * across) for row in places for column in places]

    def anchors(self) -> NDArray[np.float32]:
        """[anchors, (centre x, centre y, width, height)] as shares of the lung finder's input."""
        boxes = []
        for level, side in enumerate(ANCHOR_SIDES, len(self.lung_strides) - len(ANCHOR_SIDES)):
            cells = math.ceil(self.lung_size / math.prod(self.lung_strides[: level + 1]))
            centres = (np.arange(cells) + 0.5) / cells
            boxes += [
                (x, y, side * math.sqrt(aspect), side / math.sqrt(aspect))
                for y in centres
                for x in centres
                for aspect in ANCHOR_ASPECTS
            ]
        return np.array(boxes, np.float32)

    def position_table(self) -> NDArray[np.float32]:
        return position_table(self.width, "interleaved")
