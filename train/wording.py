"""Teaches the decoder to put the tagger's decisions into words, and to show where they come from.

Next-token loss alone teaches one normal report for every image. Here the decoder is given some tags
and the report that the phrasebook composes for them. In use it is given the tagger's tags.
"""

from __future__ import annotations

import logging
import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from .._atomic import replacing
from ..convert.architecture import PAD_TOKEN, Architecture
from ..convert.networks import Ratchet
from ..text_encoder import TextEncoder
from .data import Study
from .loop import Schedule, optimise
from .phrasebook import Phrasebook
from .tagging import features_of, tagger_of
from .targets import encode_report, token_batch
from .team import Team
from .views import Views

_log = logging.getLogger(__name__)
_TAGGED_WEIGHT = 3  # beside a normal study's 1
_MADE_UP_SHARE = 0.2  # of the sets of tags, since the tagger also gives sets that no study has
_AJAR_SHARE = 0.15
_FEATURE_DROPOUT = 0.3
_ATTENTION_WEIGHT = 0.3


@dataclass(frozen=True)
class Lesson:
    study: int
    tokens: list[int]
    gates: Tensor  # [tags]
    subjects: Tensor  # [tokens + 1, tags + 1]: what each one's sentence is about; last is "no tag"


class Lessons:
    """Reports to learn, composed afresh at each draw."""

    def __init__(self, book: Phrasebook, arch: Architecture, encoder: TextEncoder) -> None:
        self.studies, self._book, self._arch, self._encoder = book.studies, book, arch, encoder
        self._truth = [tags.intersection(book.tags) for tags in book.truth]
        self._weights = [_TAGGED_WEIGHT if tags else 1 for tags in self._truth]

    def draw(self, count: int, rng: random.Random) -> list[Lesson]:
        studies = rng.choices(range(len(self.studies)), self._weights, k=count)
        return [self._lesson(study, rng) for study in studies]

    def _lesson(self, study: int, rng: random.Random) -> Lesson:
        tags, arch = self._truth[study], self._arch
        if self._book.tags and rng.random() < _MADE_UP_SHARE:
            tags = set(rng.sample(self._book.tags, rng.randint(1, len(self._book.tags) // 2 + 1)))
        findings, impression = self._book.compose(study, tags, rng)
        texts = ([phrase.text for phrase in section] for section in (findings, impression))
        ids = encode_report(*texts, arch=arch, encoder=self._encoder)
        about = [*(p.tags for p in findings), frozenset(), *(p.tags for p in impression)]
        subjects = [
            [*(tag in subject for tag in arch.tags), not subject]
            for subject, sentence in zip(about, ids, strict=False)  # there may be no impression
            for _ in sentence
        ]
        subjects.append([False] * len(arch.tags) + [True])  # of the end token
        return Lesson(
            study,
            tokens=[token for sentence in ids for token in sentence],
            gates=torch.tensor([float(tag in tags) for tag in arch.tags]),
            subjects=functional.normalize(torch.tensor(subjects).float(), p=1, dim=1),
        )


def train_wording(
    network: Ratchet,
    lessons: Lessons,
    schedule: Schedule,
    batch_size: int,
    checkpoint: Path,
    team: Team,
    judge: Callable[[], float] | None,
) -> None:
    tagger, studies = tagger_of(network), lessons.studies
    features = _cached_features(network, studies, checkpoint.with_name("features.npy"), team)
    starts = np.cumsum([0, *(len(study.images) for study in studies)])

    def loss_at(_step: int, rng: random.Random) -> Tensor:
        batch = lessons.draw(team.share(batch_size), rng)
        views = Views.of([studies[lesson.study] for lesson in batch])
        rows = [row for lesson in batch for row in range(*starts[lesson.study :][:2])]
        grids = torch.from_numpy(features[rows]).to(team.device).float()
        maps = views.by_study(tagger.maps(grids).detach(), -math.inf)
        present = torch.stack([lesson.gates for lesson in batch]).to(maps)
        gates = _gates_by_view(present, maps)
        grids = functional.dropout2d(grids, _FEATURE_DROPOUT)
        memory = views.end_to_end(network.project(grids, gates[views.present]))

        inputs, wanted = token_batch([lesson.tokens for lesson in batch], team.device)
        logits, attention = network.decoder(inputs, network.decoder.start(*memory))
        subjects = nn.utils.rnn.pad_sequence([lesson.subjects for lesson in batch], True)
        places = subjects.to(maps) @ _places(maps, present)
        stray = torch.xlogy(places, places) - places * attention.mean(1).clamp(min=1e-9).log()
        losses = functional.cross_entropy(logits.mT, wanted, reduction="none")
        return torch.mean((losses + _ATTENTION_WEIGHT * stray.sum(-1))[wanted != PAD_TOKEN])

    trained = nn.ModuleList([network.projection, tagger.embedding, network.decoder]).train()
    optimise(trained, loss_at, schedule, checkpoint, team, judge)


def _gates_by_view(present: Tensor, maps: Tensor) -> Tensor:
    """A study's tag opens in the view that shows it best, and by chance in the others too.

    Near its threshold a real gate is ajar, and the decoder must still say one thing throughout.
    """
    logits = maps.mean(2)
    is_best = logits == logits.amax(1, keepdim=True)
    gates = present[:, None] * (is_best | (torch.rand_like(logits) < 0.5))
    ajar = torch.rand_like(gates) / 2 * (torch.rand_like(gates) < _AJAR_SHARE)
    return (gates - ajar).abs()


def _places(maps: Tensor, present: Tensor) -> Tensor:
    """Where attention belongs for each subject, as shares [studies, tags + 1, views * cells].

    For a tag, that is the cells with the most evidence for it, or against it if it is absent. For
    no tag it is everywhere alike, so that such a sentence does not point at a place for no reason.
    """
    cells = maps.flatten(1, 2).mT
    is_cell = cells[:, :1].isfinite()
    mean = cells.where(is_cell, 0).sum(-1, keepdim=True) / is_cell.sum(-1, keepdim=True)
    evidence = (cells - mean).where(is_cell, 0) * (2 * present[:, :, None] - 1)
    places = torch.cat([evidence.relu().square(), is_cell], 1)
    return functional.normalize(places + 1e-6 * is_cell, p=1, dim=2)


def _cached_features(
    network: Ratchet, studies: Sequence[Study], cache: Path, team: Team
) -> np.typing.NDArray[np.float16]:
    """One variation of each image through the frozen encoder, mapped from disk."""
    if team.leads and not cache.exists():
        paths = [image.path for study in studies for image in study.images]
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
