"""Reports composed from a phrasebook for given tags, and the loss by which a decoder learns them.

Next-token loss alone teaches one normal report for every image. Here the decoder is given some tags
and the report that the phrasebook composes for them. In use it is given the tagger's tags.
"""

from __future__ import annotations

import logging
import random
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..base.text_encoder import TextEncoder
from ..convert.architecture import PAD_TOKEN
from ..convert.drafts import Ngrams, draft_table
from ..data import DataError, Study
from .data.targets import AnyArchitecture, encode_report
from .phrasebook import Phrasebook, stock_in
from .tagging import true_tags
from .thresholds import NEVER, told_tags

_log = logging.getLogger(__name__)
_TAGGED_WEIGHT = 3  # beside a normal study's 1
_MADE_UP_SHARE = 0.2  # of the sets of tags, since the tagger also gives sets that no study has
_MOST_MADE_UP = 16  # as many as a hierarchical decoder is told
_ATTENTION_WEIGHT = 0.3
_REPORTS_FOR_DRAFTS = 2000


@dataclass(frozen=True)
class Example:
    study: int
    tokens: list[int]
    gates: Tensor  # [tags]
    subjects: Tensor  # [tokens + 1, tags + 1]: what each one's sentence is about; last is "no tag"


class ComposedReports:
    """Reports to learn, composed afresh at each draw."""

    def __init__(self, book: Phrasebook, arch: AnyArchitecture, encoder: TextEncoder) -> None:
        self.studies, self._book, self._arch, self._encoder = book.studies, book, arch, encoder
        self._truth = [tags.intersection(book.tags) for tags in book.truth]
        self._weights = [_TAGGED_WEIGHT if tags else 1 for tags in self._truth]

    def draw(self, count: int, rng: random.Random) -> list[Example]:
        studies = rng.choices(range(len(self.studies)), self._weights, k=count)
        return [self._lesson(study, rng) for study in studies]

    def draft_table(self, rng: random.Random) -> list[Ngrams]:
        return draft_table(example.tokens for example in self.draw(_REPORTS_FOR_DRAFTS, rng))

    def _lesson(self, study: int, rng: random.Random) -> Example:
        tags, arch = self._truth[study], self._arch
        if self._book.tags and rng.random() < _MADE_UP_SHARE:
            most = min(len(self._book.tags) // 2 + 1, _MOST_MADE_UP)
            tags = set(rng.sample(self._book.tags, rng.randint(1, most)))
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
        return Example(
            study,
            tokens=[token for sentence in ids for token in sentence],
            gates=torch.tensor([float(tag in tags) for tag in arch.tags]),
            subjects=functional.normalize(torch.tensor(subjects).float(), p=1, dim=1),
        )


def require_english(studies: Sequence[Study]) -> None:
    if not any(stock_in(study.findings) for study in studies):
        raise DataError(
            "training in stages needs English findings, but found no sentence such as 'The lungs "
            "are clear.' Use RATCHET's --preset paper."
        )


def phrasebook_for(
    studies: Sequence[Study],
    tags: Sequence[str],
    thresholds: Tensor,
    *,
    told_before: Sequence[str],
    is_trial: bool,
) -> Phrasebook:
    """Switches off the tags that it has no words for.

    A model that could only ever call an image normal must not be written, unless as a trial.
    """
    book = Phrasebook(studies, true_tags(studies, tags), told_tags(tags, thresholds))
    if not book.tags and not is_trial:
        raise DataError(
            "the model would report no finding at all: none was seen well enough, with five "
            "positives in the val split and a few plain sentences in the train split. "
            "Add studies, or use RATCHET's --preset paper."
        )
    thresholds[[tag not in book.tags for tag in tags]] = NEVER
    level = logging.INFO if book.tags else logging.WARNING
    _log.log(level, "The model can report: %s", ", ".join(book.tags) or "no finding at all")
    _log.info("Where it finds none of them, it writes: %s", " ".join(book.stock))
    if lost := [tag for tag in told_before if tag not in book.tags]:
        _log.warning("The model will no longer report: %s", ", ".join(lost))
    return book


def wording_loss(
    batch: Sequence[Example], wanted: Tensor, logits: Tensor, attention: Tensor, maps: Tensor
) -> Tensor:
    """Of the next token, and of attention that strays from the evidence in `maps`.

    `maps` is [studies, views, cells, tags], and minus infinity in a view that a study lacks.
    """
    present = torch.stack([example.gates for example in batch]).to(maps)
    subjects = nn.utils.rnn.pad_sequence([example.subjects for example in batch], True)
    places = subjects.to(maps) @ _places(maps, present)
    stray = torch.xlogy(places, places) - places * attention.mean(1).clamp(min=1e-9).log()
    losses = functional.cross_entropy(logits.mT, wanted, reduction="none")
    return torch.mean((losses + _ATTENTION_WEIGHT * stray.sum(-1))[wanted != PAD_TOKEN])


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
