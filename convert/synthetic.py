"""Networks of any size with random weights, for benchmarks and tests."""

from __future__ import annotations

import itertools
import math
import string
from collections.abc import Iterable, Iterator
from typing import overload

import numpy as np

from .architecture import Architecture
from .checkpoint import Checkpoint, Shape, Weights, weight_shapes
from .hierarchical import checkpoint as hierarchical
from .hierarchical.architecture import HierarchicalArchitecture
from .hierarchical.checkpoint import HierarchicalCheckpoint
from .model_file import AnyCheckpoint
from .tokenizer import SPECIAL_TOKENS, SPELLING, Tokenizer

_SPACE = SPELLING[ord(" ")]
_CARD = {
    "name": "random",
    "data": "None: the weights are random and the text is nonsense.",
    "licence": "MIT",
    "intended_use": "Benchmarks and tests. Not for diagnosis.",
}


@overload
def random_checkpoint(arch: Architecture, seed: int = 0) -> Checkpoint: ...
@overload
def random_checkpoint(arch: HierarchicalArchitecture, seed: int = 0) -> HierarchicalCheckpoint: ...
def random_checkpoint(
    arch: Architecture | HierarchicalArchitecture, seed: int = 0
) -> AnyCheckpoint:
    """Weights scaled so that activations stay near 1 and the text depends on the image."""
    tokenizer = _synthetic_tokenizer(arch.vocabulary_size)
    if isinstance(arch, Architecture):
        return Checkpoint(arch, _random_weights(weight_shapes(arch), seed), tokenizer, _CARD)
    weights = _random_weights(hierarchical.weight_shapes(arch), seed)
    for name in weights:
        if name.startswith("lungs.heads"):
            weights[name] /= 10  # so that a box stays near its anchor
        elif name.endswith(("depthwise.weight", "shortcut.conv.weight")):
            weights[name] /= np.float32(math.sqrt(2))  # no ReLU follows
    weights["abnormality.output.bias"] += 2  # so that no module is skipped
    return HierarchicalCheckpoint(arch, weights, tokenizer, _CARD)


def _random_weights(shapes: Iterable[tuple[str, Shape]], seed: int) -> Weights:
    rng = np.random.default_rng(seed)
    weights: Weights = {}
    for name, shape in shapes:
        noise = rng.standard_normal(shape, dtype=np.float32)
        if len(shape) > 1:
            gain = 2 if len(shape) == 4 else 1  # a ReLU halves the variance
            weights[name] = noise * np.float32(math.sqrt(gain / math.prod(shape[1:])))
        elif name.endswith((".weight", ".running_var")):
            weights[name] = np.exp(noise / 10)
        else:
            weights[name] = noise / 10
    return weights


def _synthetic_tokenizer(size: int) -> Tokenizer:
    """Every byte, and then ever longer made-up words."""
    alphabet = [*SPECIAL_TOKENS, *SPELLING.values()]

    def pairs() -> Iterator[tuple[str, str]]:
        for length in itertools.count():
            for *stem, last in itertools.product(string.ascii_lowercase, repeat=length + 1):
                yield _SPACE + "".join(stem), last

    merged = list(itertools.islice(pairs(), max(size - len(alphabet), 0)))
    tokens = [*alphabet, *map("".join, merged)][:size]
    return Tokenizer(tuple(tokens), tuple(map(" ".join, merged)))
