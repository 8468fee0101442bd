"""Teaches the decoder to put the tagger's decisions into words, and to show where they come from.

Next-token loss alone teaches one normal report for every image. Here the decoder is told which
tags its report asserts, so it learns to follow them. In use it is told the tagger's instead.
"""

from __future__ import annotations

import logging
import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from .._atomic import replacing
from ..convert.architecture import PAD_TOKEN
from ..convert.networks import Ratchet
from .loop import Schedule, optimise
from .scores import OBSERVATIONS, asserted_observations, r2gen_clean, read_observations
from .tagging import NEVER, features_of, tagger_of, true_tags
from .targets import Target, token_batch
from .team import Team
from .views import Views

_log = logging.getLogger(__name__)
_GROUP_POWER = 0.6  # under 1, so that rare sets of findings come up more often than they occur
_TYPICALITY_POWER = 3.0
_FEATURE_DROPOUT = 0.3
_ATTENTION_WEIGHT = 0.3
_LENGTH_BANDS = 3  # a batch is split by length, which saves most of its padding


def train_wording(
    network: Ratchet,
    targets: Sequence[Target],
    schedule: Schedule,
    batch_size: int,
    checkpoint: Path,
    team: Team,
    judge: Callable[[], float] | None,
) -> None:
    tagger, tags = tagger_of(network), network.arch.tags
    is_told = tagger.thresholds.cpu() < NEVER / 2
    told = [tag for tag, used in zip(tags, is_told, strict=True) if used]
    gates = _true_gates(targets, tags) * is_told
    weights = _sampling_weights(targets, gates)
    subjects = [_subjects(target, tags, told) for target in targets]
    features = _cached_features(network, targets, checkpoint.with_name("features.npy"), team)
    starts = np.cumsum([0, *(len(target.study.images) for target in targets)])

    def summed_loss(chosen: list[int]) -> Tensor:
        batch = [targets[i] for i in chosen]
        views = Views.of([target.study for target in batch])
        rows = np.concatenate([np.arange(starts[i], starts[i + 1]) for i in chosen])
        grids = torch.from_numpy(features[rows]).to(team.device).float()
        maps = views.by_study(tagger.maps(grids).detach(), -math.inf)
        view_gates = _gates_by_view(gates[chosen].to(team.device), maps)[views.present]
        memory = network.project(functional.dropout2d(grids, _FEATURE_DROPOUT), view_gates)

        inputs, wanted = token_batch(batch, team.device)
        logits, attention = network.decoder(
            inputs, network.decoder.start(*views.end_to_end(memory))
        )
        subject = nn.utils.rnn.pad_sequence([subjects[i] for i in chosen], batch_first=True)
        places = subject.to(team.device) @ _places(maps)
        stray = torch.xlogy(places, places) - places * attention.mean(1).clamp(min=1e-9).log()
        losses = functional.cross_entropy(logits.mT, wanted, reduction="none")
        return (losses + _ATTENTION_WEIGHT * stray.sum(-1))[wanted != PAD_TOKEN].sum()

    def loss_at(_step: int, rng: random.Random) -> Tensor:
        chosen = rng.choices(range(len(targets)), weights, k=team.share(batch_size))
        chosen.sort(key=lambda i: len(subjects[i]))
        bands = (band.tolist() for band in np.array_split(chosen, _LENGTH_BANDS) if len(band))
        total = torch.stack([summed_loss(band) for band in bands]).sum()
        return total / sum(len(subjects[i]) for i in chosen)

    trained = nn.ModuleList([network.projection, tagger.embedding, network.decoder]).train()
    optimise(trained, loss_at, schedule, checkpoint, team, judge)


def _true_gates(targets: Sequence[Target], tags: Sequence[str]) -> Tensor:
    """An observation counts if the text asserts it, which cleaning may have undone."""
    gates = true_tags([target.study for target in targets], tags)
    for row, target in zip(gates, targets, strict=True):
        asserted = asserted_observations(" ".join(target.findings))
        for index, tag in enumerate(tags):
            if tag in OBSERVATIONS:
                row[index] = tag in asserted
    return gates


def _gates_by_view(gates: Tensor, maps: Tensor) -> Tensor:
    """A study's tag opens in the view that shows it best, and by chance in the others too."""
    logits = maps.mean(2)
    is_best = logits == logits.amax(1, keepdim=True)
    return gates[:, None] * (is_best | (torch.rand_like(logits) < 0.5))


def _sampling_weights(targets: Sequence[Target], gates: Tensor) -> list[float]:
    """Favours rare sets of tags and, among the reports with one set, the most typical wording."""
    typicality = _typicality([" ".join(target.findings) for target in targets]) ** _TYPICALITY_POWER
    groups = defaultdict(list)
    for index, row in enumerate(gates.tolist()):
        groups[tuple(row)].append(index)
    weights = np.zeros(len(targets))
    for members in groups.values():
        shares = typicality[members] / typicality[members].sum()
        weights[members] = len(members) ** _GROUP_POWER * shares
    return list(weights)


def _typicality(texts: Sequence[str]) -> np.typing.NDArray[np.float64]:
    """About the BLEU-4 that each text would get if it were written for every study."""
    words = [r2gen_clean(text).split() for text in texts]
    lengths = np.array([max(len(text), 1) for text in words])
    log_score = np.minimum(1 - lengths.mean() / lengths, 0)
    for n in range(1, 5):
        grams = [{tuple(text[i : i + n]) for i in range(len(text) - n + 1)} for text in words]
        counts = Counter(gram for text in grams for gram in text)
        matches = np.array([1 + sum(counts[gram] for gram in text) for text in grams])
        log_score += np.log(matches / lengths / len(texts)) / 4
    score: np.typing.NDArray[np.float64] = np.exp(log_score)
    return score


def _subjects(target: Target, tags: Sequence[str], told: Sequence[str]) -> Tensor:
    """What each token's sentence is about, as shares [tokens + 1, tags + 1]. Last is "no tag"."""
    rows = []
    for sentence, ids in zip([*target.sentences, ""], [*target.token_ids, [0]], strict=True):
        about = asserted_observations(sentence) & {*told} or read_observations(sentence).keys()
        row = [float(tag in about and tag in told) for tag in tags]
        rows += [[*row, float(not any(row))]] * len(ids)
    return functional.normalize(torch.tensor(rows), p=1, dim=1)


def _places(maps: Tensor) -> Tensor:
    """Where attention belongs for each subject, as shares [studies, tags + 1, views * cells].

    For a tag, that is the cells with more evidence than most. For no tag it is everywhere alike,
    so that such a sentence does not point at a place for no reason.
    """
    cells = maps.flatten(1, 2).mT
    is_present = cells[:, :1].isfinite()
    mean = cells.where(is_present, 0).sum(-1, keepdim=True) / is_present.sum(-1, keepdim=True)
    excess = (cells - mean).relu().square()
    return functional.normalize(torch.cat([excess, is_present], 1) + 1e-6 * is_present, p=1, dim=2)


def _cached_features(
    network: Ratchet, targets: Sequence[Target], cache: Path, team: Team
) -> np.typing.NDArray[np.float16]:
    """One variation of each image through the frozen encoder, mapped from disk."""
    if team.leads and not cache.exists():
        paths = [image.path for target in targets for image in target.study.images]
        shape = (len(paths), *features_of(network, paths[:1], None, team).shape[1:])
        with replacing(cache) as partial:
            store = np.lib.format.open_memmap(partial, "w+", np.float16, shape)
            for first in range(0, len(paths), 256):
                _log.info("features %d/%d", first, len(paths))
                part = features_of(network, paths[first : first + 256], random.Random(first), team)
                store[first : first + 256] = part.cpu().numpy()
            store.flush()
    team.wait()
    features: np.typing.NDArray[np.float16] = np.load(cache, mmap_mode="r")
    return features
