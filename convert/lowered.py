"""A model in the file's own form, which is all that an imported network ever has."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from .checkpoint import Weights
from .drafts import Ngrams
from .image_steps import Json
from .tokenizer import Tokenizer


def is_imported(config: Json) -> bool:
    """Our own networks all have a pad token, and but for the guard a decoder."""
    return config["tokens"]["pad"] is None if "tokens" in config else "head" in config


@dataclass(frozen=True)
class LoweredModel:
    config: Json
    preprocessing: Json
    tensors: Weights
    tokenizer: Tokenizer | None  # a classifier has none
    card: Mapping[str, str]
    drafts: Sequence[Ngrams] = ()

    def with_card(self, entries: Mapping[str, str]) -> LoweredModel:
        return dataclasses.replace(self, card={**self.card, **entries})
