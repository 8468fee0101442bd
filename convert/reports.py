"""Gives an imported checkpoint a draft table, from reports like those that it was trained on."""

from __future__ import annotations

import dataclasses
import logging
from pathlib import Path

from ..base.git_lfs import refuse_pointer
from ..data import DataError
from ..data.reports import read_training_reports
from ..errors import ModelError
from .drafts import LEAST_REPORTS, draft_table
from .lowered import LoweredModel
from .model_file import AnyModel

_log = logging.getLogger(__name__)


def with_drafts_from(checkpoint: AnyModel, source: Path) -> AnyModel:
    if checkpoint.tokenizer is None:
        raise ValueError("a classifier writes no text. Leave out --reports.")
    for file in source.rglob("*.[tT][xX][tT]") if source.is_dir() else [source]:
        refuse_pointer(file)
    try:
        reports = read_training_reports(source)
    except DataError as error:
        raise ModelError(f"{error}.") from None
    encoder = checkpoint.tokenizer.encoder()
    divider = (
        None if isinstance(checkpoint, LoweredModel) else checkpoint.architecture.impression_token
    )

    def encode(sections: tuple[str, str]) -> list[int]:
        findings, impression = (" ".join(section.split()) for section in sections)
        if divider is None or not impression:
            return encoder.encode(f"{findings} {impression}".strip())
        return [*encoder.encode(findings), divider, *encoder.encode(impression)]

    if not reports:
        raise ModelError(
            f"{source}: holds no reports. Where it has a split, only 'train' counts as one."
        )
    table = draft_table(map(encode, reports))
    if not table:
        _log.warning(
            "No phrase is in %d of the reports, so there is no draft table.", LEAST_REPORTS
        )
        return checkpoint
    entries = sum(len(order["percents"]) for order in table)
    _log.info("Made a draft table of %d phrases from %d reports.", entries, len(reports))
    return dataclasses.replace(checkpoint, drafts=table)
