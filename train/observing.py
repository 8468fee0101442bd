"""Teaches a RATCHET's encoder to see findings, and where they are."""

from __future__ import annotations

import dataclasses
import math
import random
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from ..convert.networks import Ratchet, log_mean_exp
from ..data import Mark, Study
from .data.augment import read_marked
from .distributed import Workers
from .feature_cache import features_of, run_frozen
from .lessons import Lessons
from .loop import Plan, restore_first_part
from .views import Views

_FROZEN_MODULES = 8  # the stem and two dense blocks, which hold three quarters of the work
_STUDIES_AT_ONCE = 32


def train_observing(network: Ratchet, head: nn.Linear, lessons: Lessons, plan: Plan) -> None:
    """Fine-tunes the later dense blocks. A study has a finding if any of its views shows it."""
    workers, (front, back) = plan.workers, _halves(network)

    def loss_at(_step: int, rng: random.Random) -> Tensor:
        chosen = lessons.draw(plan.share, rng)
        studies = [lessons.studies[index] for index in chosen]
        images = [image for study in studies for image in study.images]
        pixels, marks = mirror_some(*read_marked(images, network.arch, rng), rng)
        with workers.fast_products():
            features = back(run_frozen(front, pixels, workers))
        evidence = head(network.project(features.float()))
        logits = Views.of(studies).by_study(log_mean_exp(evidence), -math.inf).amax(1)
        maps = evidence.mT.unflatten(2, features.shape[2:])
        return lessons.label_loss(chosen, logits) + lessons.place_loss(marks, maps)

    plan.run(nn.ModuleList([back, network.projection, head]), loss_at)


def _halves(network: Ratchet) -> tuple[nn.Module, nn.Module]:
    """The part of the encoder that stays as it is, and the part that learns."""
    modules = list(network.encoder)
    frozen = _FROZEN_MODULES if len(modules) > _FROZEN_MODULES else 0
    return nn.Sequential(*modules[:frozen]).eval(), nn.Sequential(*modules[frozen:])


def carry_on(network: Ratchet, folder: Path) -> None:
    """Starts from the encoder that a work folder of version 1 has taught its tags."""
    if not (folder / "tagger.pt").exists():
        return
    for file, part in (("encoder.pt", network.encoder), ("tagger.pt", _halves(network)[1])):
        if (folder / file).exists():
            restore_first_part(folder / file, part)


@torch.no_grad()
def study_logits(
    network: Ratchet, head: nn.Linear, studies: Sequence[Study], workers: Workers
) -> Tensor:
    """[studies, findings]"""
    logits = []
    for first in range(0, len(studies), _STUDIES_AT_ONCE):
        views = Views.of(studies[first : first + _STUDIES_AT_ONCE])
        evidence = head(network.project(features_of(network, views.paths, None, workers)))
        logits.append(views.by_study(log_mean_exp(evidence), -math.inf).amax(1).cpu())
    return torch.cat(logits)


def mirror_some(
    pixels: Tensor, marks: Sequence[list[Mark]], rng: random.Random
) -> tuple[Tensor, list[list[Mark]]]:
    """No finding has a side in its name, so a mirror image teaches as much as a new one."""

    def mirrored(mark: Mark) -> Mark:
        left, top, right, bottom = mark.box
        return dataclasses.replace(mark, box=(1 - right, top, 1 - left, bottom))

    turns = [rng.random() < 0.5 for _ in marks]
    pixels[turns] = pixels[turns].flip(-1)
    return pixels, [
        [*map(mirrored, m)] if turn else m for m, turn in zip(marks, turns, strict=True)
    ]
