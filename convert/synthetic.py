"""Networks of any size with random weights, for benchmarks and tests."""

from __future__ import annotations

import itertools
import math
import string
from collections.abc import Iterator

import numpy as np

from .architecture import Architecture
from .checkpoint import Checkpoint, Weights, weight_shapes
from .tokenizer import SPECIAL_TOKENS, Tokenizer

_SPACE = "\u0120"  # as GPT-2 spells it


def random_checkpoint(arch: Architecture, seed: int = 0) -> Checkpoint:
    """Weights scaled so that activations stay near 1 and the text depends on the image."""
    rng = np.random.default_rng(seed)
    weights: Weights = {}
    for name, shape in weight_shapes(arch):
        noise = rng.standard_normal(shape, dtype=np.float32)
        if len(shape) > 1:
            gain = 2 if len(shape) == 4 else 1  # a ReLU halves the variance
            weights[name] = noise * np.float32(math.sqrt(gain / math.prod(shape[1:])))
        elif name.endswith((".weight", ".running_var")):
            weights[name] = np.exp(noise / 10)
        else:
            weights[name] = noise / 10
    card = {
        "name": "random",
        "data": "None: the weights are random and the text is nonsense.",
        "licence": "MIT",
        "intended_use": "Benchmarks and tests. Not for diagnosis.",
    }
    return Checkpoint(arch, weights, _synthetic_tokenizer(arch.vocabulary_size), card)


def _synthetic_tokenizer(size: int) -> Tokenizer:
    """Every byte, and then ever longer made-up words."""
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    alphabet = [*SPECIAL_TOKENS, *map(chr, [*visible, *range(256, 512 - len(visible))])]

    def pairs() -> Iterator[tuple[str, str]]:
        for length in itertools.count():
            for *stem, last in itertools.product(string.ascii_lowercase, repeat=length + 1):
                yield _SPACE + "".join(stem), last

    merged = list(itertools.islice(pairs(), max(size - len(alphabet), 0)))
    tokens = [*alphabet, *map("".join, merged)][:size]
    return Tokenizer(tuple(tokens), tuple(map(" ".join, merged)))
