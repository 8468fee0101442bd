"""From reports to the tokens that a decoder is taught to write."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ...base.text_encoder import TextEncoder
from ...convert.architecture import END_TOKEN, PAD_TOKEN, START_TOKEN, Architecture
from ...convert.hierarchical.architecture import HierarchicalArchitecture
from ...data import DataError, Study
from ...scoring.observations import NO_FINDING, asserted_observations
from .text import sentences_of

AnyArchitecture = Architecture | HierarchicalArchitecture

_log = logging.getLogger(__name__)
_LONGEST_REPORT = 127  # tokens; longer ones would teach a model to run into the default limit


@dataclass(frozen=True)
class Target:
    study: Study
    tokens: list[int]


def has_sections(studies: Sequence[Study]) -> bool:
    return 2 * sum(bool(study.findings and study.impression) for study in studies) > len(studies)


def whole_reports(
    studies: Sequence[Study], arch: Architecture, encoder: TextEncoder, raw_text: bool
) -> list[Target]:
    """The studies whose reports can be learnt as they are."""
    targets, left_out = [], dict.fromkeys(("lack text", "lose a finding", "are too long"), 0)
    for study in studies:
        sections = [study.findings, study.impression]
        if arch.impression_token is None:
            sections = [study.findings or study.impression]
        cleaned = [sentences_of(section, raw=raw_text) for section in sections]
        kept = asserted_observations(" ".join(text for section in cleaned for text in section))
        ids = encode_report(*cleaned, arch=arch, encoder=encoder)
        tokens = [token for sentence in ids for token in sentence]
        if not all(cleaned):
            left_out["lack text"] += 1
        elif asserted_observations("\n\n".join(sections)) - kept - {NO_FINDING}:
            left_out["lose a finding"] += 1  # and would teach the model to miss it
        elif len(tokens) > _LONGEST_REPORT:
            left_out["are too long"] += 1
        else:
            targets.append(Target(study, tokens))
    reasons = ", ".join(f"{count} {reason}" for reason, count in left_out.items())
    if not targets:
        raise DataError(f"no report of the train split can be learnt. Once cleaned, {reasons}.")
    _log.info("Learning %d reports. Of the others, once cleaned, %s", len(targets), reasons)
    return targets


def encode_report(
    findings: Sequence[str],
    impression: Sequence[str] = (),
    *,
    arch: AnyArchitecture,
    encoder: TextEncoder,
) -> list[list[int]]:
    """The ids of each sentence, and of the break between the sections where a model has them."""

    def encoded(sentences: Sequence[str]) -> list[list[int]]:
        return [encoder.encode(" " * bool(index) + text) for index, text in enumerate(sentences)]

    if arch.impression_token is None:
        return encoded(findings)
    return [*encoded(findings), [arch.impression_token], *encoded(impression)]


def token_batch(reports: Sequence[list[int]], device: torch.device) -> tuple[Tensor, Tensor]:
    """The decoder's inputs, and the token that should follow each."""
    rows = [torch.tensor([START_TOKEN, *report, END_TOKEN]) for report in reports]
    tokens = pad_sequence(rows, batch_first=True, padding_value=PAD_TOKEN).to(device)
    return tokens[:, :-1], tokens[:, 1:]
