"""Which images of a study a network trains on, and their batches."""

from __future__ import annotations

import dataclasses
import json
import logging
import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from .._atomic import replacing
from ..convert import Architecture, random_checkpoint
from ..errors import ImageError
from .data import Study
from .engine import load_on_cpu
from .team import Team

_log = logging.getLogger(__name__)
_STAND_IN = Architecture(
    image_size=64,
    resize="area",
    stem_channels=4,
    blocks=(1,),
    growth=4,
    bottleneck=4,
    layers=1,
    width=8,
    heads=1,
    head_width=8,
    ffn_width=8,
    vocabulary_size=8,
)
_STUDIES_PER_LINE = 500
_VIEW_DROPOUT = 0.2  # a model of several views must also read a study that lacks some


def with_views_read(studies: Sequence[Study], views: int, cache: Path, team: Team) -> list[Study]:
    """The studies with only the images that a model of that many views would read.

    Every image is decoded once here, so that a damaged one cannot stop a run hours later.
    """
    if team.leads and not cache.exists():
        with replacing(cache) as partial:
            partial.write_text(json.dumps(_ask_engine(studies, views)))
    team.wait()
    kept = []
    for study, answer in zip(studies, json.loads(cache.read_text()), strict=True):
        if isinstance(answer, str):
            _log.warning("Left out: %s", answer)
        elif any(study.images[index].view != "lateral" for index in answer):
            kept.append(dataclasses.replace(study, images=tuple(study.images[i] for i in answer)))
    if len(kept) < len(studies):
        _log.info("Studies with a damaged image or no frontal one: %d", len(studies) - len(kept))
    return kept


def _ask_engine(studies: Sequence[Study], views: int) -> list[list[int] | str]:
    """The engine chooses before it runs the network, so any small network gives the answer."""
    model = load_on_cpu(random_checkpoint(dataclasses.replace(_STAND_IN, views=views)))
    paths = [[image.path for image in study.images] for study in studies]
    answers: list[list[int] | str] = []
    for report in model.generate_many(paths, errors="return", min_tokens=1, max_tokens=1):
        if len(answers) % _STUDIES_PER_LINE == 0:
            _log.info("images %d/%d", len(answers), len(studies))
        if isinstance(report, ImageError):
            answers.append(str(report))
        else:
            answers.append(np.flatnonzero(report.attention.sum(axis=(0, 2, 3))).tolist())
    return answers


@dataclass(frozen=True)
class Views:
    """The images of a batch of studies, which need not have as many each."""

    paths: list[Path]
    present: Tensor  # [studies, views]

    @classmethod
    def of(cls, studies: Sequence[Study], rng: random.Random | None = None) -> Views:
        chosen = [
            [image for image in study.images if not rng or rng.random() > _VIEW_DROPOUT]
            or study.images
            for study in studies
        ]
        counts = torch.tensor([len(images) for images in chosen])
        paths = [image.path for images in chosen for image in images]
        return cls(paths, torch.arange(int(counts.max())) < counts[:, None])

    def by_study(self, values: Tensor, padding: float = 0) -> Tensor:
        """From [images, ...] to [studies, views, ...]."""
        padded = values.new_full((*self.present.shape, *values.shape[1:]), padding)
        padded[self.present] = values
        return padded

    def end_to_end(self, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Each study's cells [studies, views * cells, width], and which of them are padding."""
        is_absent = ~self.present.repeat_interleave(memory.shape[1], dim=1)
        return self.by_study(memory).flatten(1, 2), is_absent.to(memory.device)
