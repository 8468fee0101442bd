"""The hierarchical presets."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...convert import HierarchicalArchitecture
from ...convert.stored_model import checksum_of
from ..recipes import Stage

ABLATIONS = ("adnet", "impression-decoder")


@dataclass(frozen=True)
class HierarchicalRecipe:
    name: str
    architecture: HierarchicalArchitecture  # with the most tags and tokens that it may have
    lungs: Stage
    pretraining: Stage
    triplets: Stage
    abnormality: Stage
    ranking: Stage
    writing: Stage
    dropout: float = 0.0
    precision: str = "fp16"  # of the model file
    lung_boxes: Path | None = None  # without them, the bundled model's lung finder is kept
    nih: Path | None = None  # without it, the studies' tags and the starter take its place
    without: str | None = None  # one of ABLATIONS
    most_steps: int | None = None  # in any one stage
    start: Path | None = None  # a model file to fine-tune, by the last three stages

    def __post_init__(self) -> None:
        if self.start and (self.lung_boxes or self.nih or self.without):
            raise ValueError(
                "--model is a start of its own. Leave out --lung-boxes, --nih and --without."
            )

    def with_stages(self, **changes: float) -> HierarchicalRecipe:
        """The same changes to the three stages that learn from the studies themselves."""
        return dataclasses.replace(
            self,
            abnormality=self.abnormality.changed(**changes),
            ranking=self.ranking.changed(**changes),
            writing=self.writing.changed(**changes),
        )

    def settings(self) -> dict[str, Any]:
        """What a resumed run must share, beside its data. An ablation reuses the other stages."""
        start = self.start and checksum_of(self.start)
        unrecorded = dict.fromkeys(("lung_boxes", "nih", "without"))
        return dataclasses.asdict(self) | unrecorded | {"start": start}

    def ablated(self, arch: HierarchicalArchitecture) -> HierarchicalArchitecture:
        if self.without == "adnet":
            return dataclasses.replace(arch, abnormality_threshold=0.0)
        return dataclasses.replace(arch, impression_layers=None) if self.without else arch


_NARROW = HierarchicalArchitecture(
    stem_widths=(8, 24, 48),
    stem_strides=(2, 2, 2),
    block_widths=(64, 96, 160, 256),
    block_strides=(1, 2, 2, 1),
    patch_block_strides=(1, 2, 2, 1),
    patch_steps=(61, 59),  # the published steps never reach the lungs' bases
    embedding_width=128,
    abnormality_width=64,
    tag_heads=4,
    tag_head_width=32,
    tag_width=128,
    layers=2,
    width=128,
    heads=4,
    ffn_width=192,
)

_BUNDLED = HierarchicalRecipe(
    "hierarchical",
    _NARROW,
    lungs=Stage(100, 24, 4e-3, least_steps=1200),
    pretraining=Stage(18, 16, 4e-3, least_steps=6400),
    triplets=Stage(16, 48, 1.5e-3, least_steps=2000),
    abnormality=Stage(8, 64, 2e-3, least_steps=300),
    ranking=Stage(5, 16, 5e-4, least_steps=300),
    writing=Stage(0, 24, 3e-3, least_steps=2500),
)
_PAPER = dataclasses.replace(
    _BUNDLED, name="hierarchical-paper", architecture=HierarchicalArchitecture()
)

PRESETS = {recipe.name: recipe for recipe in (_BUNDLED, _PAPER)}


def fine_tuning(model: Path, architecture: HierarchicalArchitecture) -> HierarchicalRecipe:
    """Goes on as the model was trained, more gently if it has learnt observations already."""
    gentle = Stage(2, 16, 5e-5, least_steps=100)
    return dataclasses.replace(
        _BUNDLED,
        name="fine-tuned",
        architecture=architecture,
        abnormality=Stage(4, 64, 2e-4, least_steps=100),
        ranking=gentle if architecture.observations else _BUNDLED.ranking,
        start=model,
    )
