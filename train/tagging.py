"""Teaches the encoder to recognise a study's tags, and finds the threshold for each."""

from __future__ import annotations

import itertools
import math
import random
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..convert.networks import Ratchet, Tagger
from ..data import Study
from ..scoring.observations import NO_FINDING, OBSERVATIONS, tagged_observations
from ..scoring.truth import true_observations
from .data.augment import read_batch
from .distributed import Workers
from .loop import Plan
from .thresholds import NEVER, place_thresholds
from .views import Views

_MOST_TAGS = 32
_LEAST_SHARE = 0.015  # of the studies, for a tag to be worth learning
_OTHER_TAG_WEIGHT = 0.5  # beside an observation's 1
_RARITY_POWER = 0.35
_FROZEN_MODULES = 8  # the stem and two dense blocks, which hold three quarters of the work
_IMAGES_IN_CACHE = 4  # of a CPU


def choose_tags(
    studies: Sequence[Study], most: int = _MOST_TAGS, least_share: float = _LEAST_SHARE
) -> tuple[str, ...]:
    """The common observations, and then the commonest other tags, with a qualifier if they can."""
    least = least_share * len(studies)
    counts = dict(zip(OBSERVATIONS, true_observations(studies).sum(0), strict=True))
    observations = [name for name in OBSERVATIONS if counts[name] >= least and name != NO_FINDING]
    terms = Counter(term for study in studies for term in sorted(_other_terms(study)))
    common = [term for term, count in terms.most_common() if count >= least]
    specific = [term for term in common if not any(t.startswith(f"{term}/") for t in common)]
    return (*observations, *specific)[:most]


def _other_terms(study: Study) -> set[str]:
    others = (tag for tag in study.tags or () if tagged_observations([tag]) == {NO_FINDING})
    parts = ([part.strip() for part in tag.lower().split("/")] for tag in others)
    return {"/".join(tag[:length]) for tag in parts for length in (1, 2)}


def true_tags(studies: Sequence[Study], tags: Sequence[str]) -> list[set[str]]:
    """Those of `tags` that each study has."""
    return [
        _other_terms(study).union(itertools.compress(OBSERVATIONS, observed)).intersection(tags)
        for study, observed in zip(studies, true_observations(studies), strict=True)
    ]


def tag_labels(studies: Sequence[Study], tags: Sequence[str]) -> Tensor:
    return torch.tensor([[float(tag in true) for tag in tags] for true in true_tags(studies, tags)])


@torch.no_grad()
def start_from_prevalence(network: Ratchet, studies: Sequence[Study]) -> None:
    """A random tagger's first gradients would undo what the encoder has learnt."""
    tagger = tagger_of(network)
    tagger.thresholds.fill_(NEVER)
    tagger.evidence.weight.zero_()
    tagger.evidence.bias.copy_(tag_labels(studies, network.arch.tags).mean(0).logit(eps=1e-3))


def train_tagger(network: Ratchet, studies: Sequence[Study], plan: Plan) -> None:
    """Fine-tunes the tagger and the later dense blocks. A study has a tag if any view shows it."""
    arch, tagger, workers = network.arch, tagger_of(network), plan.workers
    labels = tag_labels(studies, arch.tags)
    is_observation = torch.tensor([tag in OBSERVATIONS for tag in arch.tags])
    tag_weights = torch.where(is_observation, 1, _OTHER_TAG_WEIGHT).to(workers.device)
    rarity = labels * is_observation * labels.mean(0).clamp(min=_LEAST_SHARE) ** -_RARITY_POWER
    study_weights = rarity.amax(1).clamp(min=1).tolist()

    modules = list(network.encoder)
    frozen = _FROZEN_MODULES if len(modules) > _FROZEN_MODULES else 0
    front, back = nn.Sequential(*modules[:frozen]).eval(), nn.Sequential(*modules[frozen:])

    def loss_at(_step: int, rng: random.Random) -> Tensor:
        chosen = rng.choices(range(len(studies)), study_weights, k=plan.share)
        views = Views.of([studies[i] for i in chosen])
        features = back(_run(front, read_batch(views.paths, arch, rng), workers))
        logits = views.by_study(tagger.maps(features).mean(1), -math.inf).amax(1)
        targets = labels[chosen].to(workers.device)
        return functional.binary_cross_entropy_with_logits(logits, targets, tag_weights)

    plan.run(nn.ModuleList([back, tagger.evidence]), loss_at)


def tagger_of(network: Ratchet) -> Tagger:
    assert network.tagger, "only a network with tags is trained in stages"
    return network.tagger


def features_of(
    network: Ratchet, paths: Sequence[Path], rng: random.Random | None, workers: Workers
) -> Tensor:
    return _run(network.encoder, read_batch(paths, network.arch, rng), workers)


@torch.no_grad()
def _run(module: nn.Module, images: Tensor, workers: Workers) -> Tensor:
    parts = torch.split(images, _IMAGES_IN_CACHE) if workers.device.type == "cpu" else [images]
    return torch.cat(
        [module(p.to(workers.device, memory_format=torch.channels_last)) for p in parts]
    )


@torch.no_grad()
def set_thresholds(network: Ratchet, studies: Sequence[Study], workers: Workers) -> None:
    tagger, logits = tagger_of(network), []
    for first in range(0, len(studies), 32):
        views = Views.of(studies[first : first + 32])
        maps = tagger.maps(features_of(network, views.paths, None, workers))
        logits.append(views.by_study(maps.mean(1), -math.inf).amax(1).cpu())
    tags = network.arch.tags
    place_thresholds(tagger.thresholds, tags, torch.cat(logits), tag_labels(studies, tags))
