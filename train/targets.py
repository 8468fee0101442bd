"""The reports that a decoder is taught to write."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..convert.architecture import END_TOKEN, PAD_TOKEN, START_TOKEN, Architecture
from ..text_encoder import TextEncoder
from .data import Study
from .scores import asserted_observations
from .text import sentences_of

LONGEST_REPORT = 124  # tokens; longer ones would teach a model to run into the default limit


@dataclass(frozen=True)
class Target:
    study: Study
    findings: list[str]  # or all sentences, for a model without sections
    sentences: list[str]  # of both sections; the one between them is empty
    token_ids: list[list[int]]  # of each sentence

    @property
    def tokens(self) -> list[int]:
        return list(itertools.chain.from_iterable(self.token_ids))


def has_sections(studies: Sequence[Study]) -> bool:
    return 2 * sum(bool(study.findings and study.impression) for study in studies) > len(studies)


def targets_of(
    studies: Sequence[Study], arch: Architecture, encoder: TextEncoder, raw_text: bool
) -> list[Target]:
    """Leaves out the studies that have too little text or too much."""
    targets = []
    for study in studies:
        findings = sentences_of(study.findings, raw=raw_text)
        impression = sentences_of(study.impression, raw=raw_text)
        if arch.impression_token is None:
            findings, impression = findings or impression, []
        elif not impression:
            continue
        findings.sort(key=lambda sentence: _place(sentence, arch.tags))
        sentences, token_ids = findings, _encoded(findings, encoder)
        if arch.impression_token is not None:
            sentences = [*findings, "", *impression]
            token_ids += [[arch.impression_token], *_encoded(impression, encoder)]
        target = Target(study, findings, sentences, token_ids)
        if findings and len(target.tokens) <= LONGEST_REPORT:
            targets.append(target)
    return targets


def _place(sentence: str, tags: Sequence[str]) -> int:
    """What a tagger can find comes first and in one order, so a decoder cannot forget to say it."""
    asserted = asserted_observations(sentence) if tags else set()
    return next((index for index, tag in enumerate(tags) if tag in asserted), len(tags))


def _encoded(sentences: Sequence[str], encoder: TextEncoder) -> list[list[int]]:
    return [encoder.encode(" " * bool(index) + text) for index, text in enumerate(sentences)]


def token_batch(targets: Sequence[Target], device: torch.device) -> tuple[Tensor, Tensor]:
    """The decoder's inputs, and the token that should follow each."""
    rows = [torch.tensor([START_TOKEN, *target.tokens, END_TOKEN]) for target in targets]
    tokens = pad_sequence(rows, batch_first=True, padding_value=PAD_TOKEN).to(device)
    return tokens[:, :-1], tokens[:, 1:]
