"""Reports composed for made-up states, and the loss by which a decoder learns them.

The states are drawn apart from the image, so the decoder has nothing else to go by. In use it is
told the head's.
"""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from .. import _engine
from ..base.text_encoder import TextEncoder
from ..convert.architecture import PAD_TOKEN
from ..convert.drafts import Ngrams, draft_table
from ..convert.findings import STATES
from ..data import Study
from .data.targets import AnyArchitecture, token_batch
from .data.text import sentences_of
from .wordings import WORDINGS, Phrase, compose, is_grave

_ATTENTION_WEIGHT = 0.05
_REPORTS_FOR_DRAFTS = 2000
_STATE_ODDS = (0.9, 0.9, 0.4)  # of a Dirichlet distribution, from which each report has its own
_NEARLY_CLEAR_SHARE = 0.2  # the all-clear hangs on single states, which must be met often
_PREFIX_SHARE = 0.15  # of the reports, which begin with a radiologist's sentence
_LONGEST_PREFIX = 100  # characters


@dataclass(frozen=True)
class Example:
    states: list[int]
    looks_abnormal: bool
    tokens: list[int]
    given: int  # the first tokens, which are a prefix and are not to be written
    subjects: list[int]  # the finding of each token and of the end, or else their number


class ComposedReports:
    """Reports to learn, composed afresh at each draw."""

    def __init__(
        self,
        studies: Sequence[Study],
        arch: AnyArchitecture,
        encoder: TextEncoder,
        has_verdict: bool = False,
    ) -> None:
        """With `has_verdict`, the decoder is also told whether the study looks abnormal."""
        self._names = [finding.name for finding in arch.observations]
        self._arch, self._encoder, self._has_verdict = arch, encoder, has_verdict
        sentences = (text for study in studies for text in sentences_of(study.findings))
        self._prefixes = [text for text in sentences if len(text) <= _LONGEST_PREFIX]

    def draw(self, count: int, rng: random.Random) -> list[Example]:
        return [self._example(rng) for _ in range(count)]

    def draft_table(self, rng: random.Random) -> list[Ngrams]:
        examples = self.draw(_REPORTS_FOR_DRAFTS, rng)
        return draft_table(example.tokens for example in examples if not example.given)

    def _example(self, rng: random.Random) -> Example:
        states = _made_up_states(self._names, rng)
        looks_abnormal = self._has_verdict and rng.random() < 0.5
        findings, impression = compose(states, looks_abnormal, rng)
        prefix = [self._prefix(rng)] if self._prefixes and rng.random() < _PREFIX_SHARE else []

        parts = self._encoded(prefix + findings)
        if (divider := self._arch.impression_token) is not None:
            parts += [([divider], None), *self._encoded(impression)]
        none = len(self._names)
        subjects = [self._names.index(name) if name else none for ids, name in parts for _ in ids]
        tokens = [token for ids, _ in parts for token in ids]
        given = len(parts[0][0]) if prefix else 0
        return Example(list(states.values()), looks_abnormal, tokens, given, [*subjects, none])

    def _prefix(self, rng: random.Random) -> Phrase:
        text = rng.choice(self._prefixes)
        subjects = (claim.subject for claim in _engine.read_claims(text))
        return Phrase(text, next((name for name in subjects if name in self._names), None))

    def _encoded(self, section: Sequence[Phrase]) -> list[tuple[list[int], str | None]]:
        return [
            (self._encoder.encode(phrase.text if index else phrase.text.lstrip()), phrase.finding)
            for index, phrase in enumerate(section)
        ]


def sample_texts(names: Sequence[str], count: int) -> list[str]:
    """For a tokenizer to learn these words from."""
    rng, worded = random.Random(0), [name for name in names if name in WORDINGS]
    reports = (compose(_made_up_states(worded, rng), False, rng) for _ in range(count))
    return ["".join(p.text for p in section).lstrip() for report in reports for section in report]


def _made_up_states(names: Sequence[str], rng: random.Random) -> dict[str, int]:
    odds = [rng.gammavariate(shape, 1) + 1e-9 for shape in _STATE_ODDS]
    if rng.random() < _NEARLY_CLEAR_SHARE:
        weights = [(12, 1, 0.1) if is_grave(name) else (6, 4, 0.4) for name in names]
        return {name: rng.choices(STATES, w)[0] for name, w in zip(names, weights, strict=True)}
    return dict(zip(names, rng.choices(STATES, odds, k=len(names)), strict=True))


def tokens_of(batch: Sequence[Example], device: torch.device) -> tuple[Tensor, Tensor]:
    return token_batch([example.tokens for example in batch], device)


def wording_loss(
    batch: Sequence[Example], wanted: Tensor, logits: Tensor, attention: Tensor, evidence: Tensor
) -> Tensor:
    """Of the next token, and of attention that strays from the map of the token's finding.

    `evidence` is [studies, views, cells, findings], and minus infinity in a view that is lacking.
    """
    maps = evidence.flatten(1, 2).mT
    everywhere = maps[:, :1].where(maps[:, :1].isinf(), 0)
    maps = torch.cat([maps, everywhere], 1).softmax(2)
    subjects = pad_sequence([torch.tensor(example.subjects) for example in batch], True)
    places = maps[torch.arange(len(batch))[:, None], subjects]
    stray = torch.xlogy(places, places) - places * attention.mean(1).clamp(min=1e-9).log()

    given = torch.tensor([example.given for example in batch], device=wanted.device)
    is_written = torch.arange(wanted.shape[1], device=wanted.device) >= given[:, None]
    losses = functional.cross_entropy(logits.flatten(0, 1), wanted.flatten(), reduction="none")
    losses = losses.view_as(wanted) * is_written + _ATTENTION_WEIGHT * stray.sum(-1)
    return losses[wanted != PAD_TOKEN].mean()
