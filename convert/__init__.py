"""From a checkpoint to a model file. Only the networks need PyTorch."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from . import architecture
from .architecture import Architecture
from .checkpoint import Checkpoint
from .hierarchical.architecture import HierarchicalArchitecture
from .hierarchical.checkpoint import HierarchicalCheckpoint
from .model_file import write_model
from .reports import with_drafts_from
from .sources import read_checkpoint
from .synthetic import random_checkpoint
from .tokenizer import Tokenizer

__all__ = [
    "PUBLISHED",
    "Architecture",
    "Checkpoint",
    "HierarchicalArchitecture",
    "HierarchicalCheckpoint",
    "Tokenizer",
    "convert",
    "random_checkpoint",
    "read_checkpoint",
    "write_model",
]

PUBLISHED: dict[str, Architecture | HierarchicalArchitecture] = {
    **architecture.PUBLISHED,
    "hierarchical": HierarchicalArchitecture(),
}


def convert(
    source: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    precision: str = "fp32",
    tokenizer: str | os.PathLike[str] | None = None,
    heads: int | None = None,
    card: Mapping[str, str] | None = None,
    reports: str | os.PathLike[str] | None = None,
    labels: Sequence[str] | None = None,
    config: Mapping[str, Any] | None = None,
    check: str | os.PathLike[str] | None = None,
) -> None:
    """Writes the checkpoint in `source` (a file, a folder or a zip) as a model file.

    `card` adds to the model card, or replaces its entries. `reports` holds texts for a draft table.
    `labels` names a classifier's outputs. `config` says how a network of your own was run, and
    `check` holds what it gave.
    """
    checkpoint = read_checkpoint(
        source, tokenizer=tokenizer, heads=heads, labels=labels, config=config, check=check
    )
    if reports is not None:
        checkpoint = with_drafts_from(checkpoint, Path(reports))
    write_model(checkpoint.with_card(card or {}), output, precision=precision)
