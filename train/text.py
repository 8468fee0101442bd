"""From reports to token ids."""

from __future__ import annotations

import json
from collections.abc import Iterable

import tokenizers
from tokenizers import models, pre_tokenizers, trainers

from ..convert.tokenizer import SPECIAL_TOKENS, Tokenizer

SECTION_BREAK = "\n"


def train_bpe(texts: Iterable[str], vocabulary_size: int) -> tokenizers.Tokenizer:
    """A byte-level BPE like the authors': no lower-casing and no added space."""
    bpe = tokenizers.Tokenizer(models.BPE())
    bpe.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(
        vocab_size=vocabulary_size,
        min_frequency=2,
        special_tokens=list(SPECIAL_TOKENS),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    bpe.train_from_iterator(texts, trainer)
    return bpe


def for_model_file(bpe: tokenizers.Tokenizer) -> Tokenizer:
    model = json.loads(bpe.to_str())["model"]
    tokens = sorted(model["vocab"], key=model["vocab"].get)
    return Tokenizer(tuple(tokens), tuple(map(" ".join, model["merges"])))
