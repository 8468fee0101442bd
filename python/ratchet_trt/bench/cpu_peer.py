"""What the peers on the CPU share.

To spare them the work, none returns attention, probabilities or text, and only PyTorch masks the
pad token, which a trained model never writes.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from ..api.model import Model
from ..convert.architecture import END_TOKEN, START_TOKEN
from ..convert.stored_model import StoredModel
from ..images.arrays import Pixels

Floats = NDArray[np.float32]
Step = Callable[[Floats, int], Floats]  # from a token's embedding and position to the logits
QUERY_KEY_VALUE = ("query", "key", "value")


class CpuPeer(ABC):
    """A peer whose encoder and decoder are timed apart."""

    name: str
    precision: str
    encoder_precision = "fp32"
    has_encoder = True  # if not, `encode` only prepares the decoder and its time means nothing
    may_rule_out = True  # no peer has a guard, so it is told

    def prepare(self, model: Model, study: list[Pixels]) -> Pixels:
        """The input of `encode`. No peer is charged for making it."""
        return model.preprocess(study)

    @abstractmethod
    def encode(self, preprocessed: Pixels) -> None:
        """As in the engine, this includes each view's keys and values for every layer."""

    @abstractmethod
    def decode(self, tokens: int) -> list[int]:
        """Writes a report for the last study."""

    def generate(self, preprocessed: Pixels, tokens: int) -> list[int]:
        self.encode(preprocessed)
        return self.decode(tokens)


def as_batch(preprocessed: Pixels) -> Pixels:
    """From what `Model.preprocess` returns to [1, views, size, size]."""
    return preprocessed.reshape(1, -1, *preprocessed.shape[-2:])


def decode_greedily(
    model: StoredModel,
    tokens: int,
    step: Step,
    begin_impression: Callable[[int], Step] | None = None,
) -> list[int]:
    """`begin_impression` gets the impression token's position, and returns the step from there."""
    table, codes = model.tensors["decoder.embedding"], model.tensors["decoder.positions"]
    scale = np.float32(model.config.decoder.embedding_scale)
    ids = [START_TOKEN]
    for position in range(tokens):
        if begin_impression and ids[-1] == model.config.decoder.stacks[-1].opening_token:
            step, begin_impression = begin_impression(position), None
        logits = step(table[ids[-1]] * scale + codes[position], position)
        logits[..., END_TOKEN] = -np.inf
        ids.append(int(logits.argmax()))
    return ids[1:]


def joined(model: StoredModel, *names: str) -> tuple[Floats, Floats]:
    """The weight [outputs, inputs] and bias of several linear layers side by side."""
    weight = np.concatenate([model.tensors[name] for name in names])
    return weight, np.concatenate([model.tensors[f"{name}.bias"] for name in names])


def quantized(weight: Floats, largest: int) -> tuple[NDArray[np.int8], Floats]:
    """Whole numbers up to `largest`, and a scale for each row."""
    scales = np.maximum(np.abs(weight).max(axis=1) / largest, np.finfo(np.float32).tiny)
    return np.rint(weight / scales[:, None]).astype(np.int8), scales
