"""Gives an imported checkpoint a draft table, from reports like those that it was trained on."""

from __future__ import annotations

import csv
import dataclasses
import io
import json
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ..errors import ModelError
from .checkpoint import AnyKind
from .drafts import LEAST_REPORTS, draft_table
from .files import read_text, walk

_WHOLE_REPORT = ("report", "reports", "text")
_SECTIONS = ("findings", "impression")
_log = logging.getLogger(__name__)


def with_drafts_from(checkpoint: AnyKind, source: Path) -> AnyKind:
    from ..text_encoder import TextEncoder

    try:
        reports = [sections for sections in _read_reports(source) if any(sections)]
    except OSError as error:
        raise ModelError(f"{source}: cannot be read: {error.strerror}.") from None
    encoder = TextEncoder(checkpoint.tokenizer.tokens, checkpoint.tokenizer.merges)
    divider = checkpoint.architecture.impression_token

    def encode(sections: list[str]) -> list[int]:
        if divider is None or len(sections) == 1:
            return encoder.encode(" ".join(filter(None, sections)))
        return [*encoder.encode(sections[0]), divider, *encoder.encode(sections[1])]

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


def _read_reports(source: Path) -> Iterator[list[str]]:
    """Each report as its whole text, or as its findings and impression."""
    if source.is_dir():
        texts = [read_text(file) for file in walk(source) if file.name.lower().endswith(".txt")]
        yield from ([_tidy(text)] for text in texts)
        return
    text, suffix = read_text(source), source.suffix.lower()
    if suffix not in (".jsonl", ".csv", ".tsv"):
        yield from ([_tidy(line)] for line in text.splitlines())
        return
    records = _json_lines(source, text) if suffix == ".jsonl" else _table_rows(source, text)
    for record in records:
        fields = {str(name).strip().lower(): value for name, value in record.items()}
        names = [name for name in _WHOLE_REPORT if name in fields][:1] or _SECTIONS
        if fields.keys().isdisjoint(names):
            raise ModelError(
                f"{source}: expected a field named report, text, findings or impression in every "
                "record. A table needs such a name in its first row."
            )
        if _tidy(fields.get("split")).lower() in ("", "train"):
            yield [_tidy(fields.get(name)) for name in names]


def _json_lines(source: Path, text: str) -> Iterator[Mapping[str, Any]]:
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        try:
            if line.strip():
                yield {**json.loads(line)}
        except (ValueError, TypeError, RecursionError):
            raise ModelError(f"{source}: line {number} is not a JSON object.") from None


def _table_rows(source: Path, text: str) -> Iterator[Mapping[str, Any]]:
    delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    try:
        yield from csv.DictReader(io.StringIO(text.lstrip(), newline=""), delimiter=delimiter)
    except csv.Error as error:
        raise ModelError(f"{source} is not a CSV table: {error}.") from None


def _tidy(text: object) -> str:
    return " ".join(text.split()) if isinstance(text, str) else ""
