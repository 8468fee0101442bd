"""What to train and for how long. docs/train.md explains each preset."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..convert import Architecture
from ..convert.stored_model import checksum_of, read_ratchet
from .loop import Schedule


@dataclass(frozen=True)
class Stage:
    epochs: float
    batch_size: int
    learning_rate: float
    weight_decay: float = 0.05
    constant_rate: bool = False
    least_steps: int = 1  # so that a few hundred studies still teach something

    def steps_for(self, studies: int) -> int:
        return max(math.ceil(self.epochs * studies / self.batch_size), self.least_steps)

    def schedule(self, studies: int, most_steps: int | None) -> Schedule:
        steps = self.steps_for(studies)
        rates = (self.learning_rate, self.weight_decay, self.constant_rate)
        return Schedule(min(steps, most_steps or steps), *rates)

    def changed(self, **changes: float) -> Stage:
        """Epochs that are given hold exactly."""
        fields = {"least_steps": 1, **changes} if "epochs" in changes else changes
        return dataclasses.replace(self, **fields)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Recipe:
    """With `observing`, the encoder learns findings and then the decoder learns to word them.

    Without it, `writing` trains the whole network, or all but a frozen encoder.
    """

    name: str
    architecture: Architecture  # whose vocabulary size is the most that the tokenizer may have
    writing: Stage
    observing: Stage | None = None
    dropout: float = 0.1
    precision: str = "fp32"  # of the model file
    start: Path | None = None  # a model file to fine-tune
    imagenet: str | None = None  # DenseNet weights to start from: a file or a hub name
    most_steps: int | None = None  # in any one stage
    raw_text: bool = False
    frozen_encoder: bool = False
    full_vocabulary: bool = False  # unused tokens fill the tokenizer up to the architecture's size

    def with_stages(self, **changes: float) -> Recipe:
        """The same changes to `observing` and `writing`."""
        observing = self.observing and self.observing.changed(**changes)
        return dataclasses.replace(
            self, observing=observing, writing=self.writing.changed(**changes)
        )

    def settings(self) -> dict[str, Any]:
        """What a resumed run must share."""
        start = self.start and checksum_of(self.start)
        return dataclasses.asdict(self) | {"start": start}


# Its reports are composed, so their number does not grow with the studies.
_WORDING = Stage(0, 24, 1.5e-3, least_steps=1800)

PRESETS = {
    recipe.name: recipe
    for recipe in (
        Recipe(
            "starter",
            Architecture(
                resize="area",
                batch_norm_epsilon=1e-5,
                layers=3,
                width=192,
                heads=6,
                head_width=32,
                ffn_width=512,
                vocabulary_size=1400,
            ),
            observing=Stage(7, 16, 3e-4, least_steps=200),
            writing=_WORDING,
            dropout=0.0,
            precision="fp16",
            imagenet="timm/densenet121.tv_in1k",
        ),
        Recipe(
            "paper",
            Architecture(),
            writing=Stage(20, 16, 1e-4, weight_decay=0, constant_rate=True),
            dropout=0.2,
        ),
        Recipe(
            "paper-frozen",
            Architecture(batch_norm_epsilon=1e-5),
            writing=Stage(14, 16, 2.5e-4, weight_decay=0),
            imagenet="timm/densenet121.tv_in1k",
            frozen_encoder=True,
            full_vocabulary=True,
        ),
        Recipe(
            "tiny",
            Architecture(
                image_size=64,
                resize="area",
                stem_channels=16,
                blocks=(2, 2, 2),
                growth=8,
                bottleneck=16,
                layers=1,
                width=48,
                heads=4,
                head_width=12,
                ffn_width=96,
                vocabulary_size=600,
            ),
            writing=Stage(4, 16, 5e-3, least_steps=300),
            dropout=0.0,
        ),
    )
}


def fine_tuning(model: Path) -> Recipe:
    """Goes on as the model was trained, more gently."""
    architecture = read_ratchet(model).architecture
    if not (architecture.observations or architecture.tags):
        return Recipe("fine-tuned", architecture, Stage(3, 16, 5e-5, least_steps=100), start=model)
    return Recipe(
        "fine-tuned",
        architecture,
        observing=Stage(2, 16, 5e-5, least_steps=100),
        writing=_WORDING,
        dropout=0.0,
        start=model,
    )
