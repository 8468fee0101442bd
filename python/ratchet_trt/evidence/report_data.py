"""What a report holds. `Report` adds the ways to look at it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from .observation import Observation
from .views import Box, View

DRAFT_NOTICE = "Machine-written draft. Not checked by a clinician, and not for diagnosis."


@dataclass(frozen=True)
class Sentence:
    text: str
    confidence: float
    """The geometric mean of its tokens' probabilities: how sure the model is, not how right."""
    image: int
    """The index of the view that it attends to most."""
    box: Box
    """Left, top, right and bottom of its attention in that view. Not a lesion's location."""
    token_range: tuple[int, int] = field(default=(0, 0), compare=False)
    """Its first token's index, and the index after its last."""


@dataclass(frozen=True)
class ReportWarning:
    code: str
    message: str
    sentence: int | None = None
    """The index of the sentence that it is about, if it is about one."""


@dataclass(frozen=True, eq=False)
class ReportData:
    """Per-token fields leave out the start and end tokens."""

    text: str
    findings: str | None = field(repr=False)
    impression: str | None = field(repr=False)
    token_ids: list[int] = field(repr=False)
    tokens: list[str] = field(repr=False)
    logprobs: list[float] = field(repr=False)
    attention: NDArray[np.float32] = field(repr=False)
    """[tokens, images, rows, columns]: the last layer's cross-attention, as a mean over heads."""
    head_attention: NDArray[np.float32] = field(repr=False)
    """[tokens, heads, images, rows, columns]"""
    sentences: list[Sentence] = field(repr=False)
    stop_reason: Literal["end", "limit"]
    warnings: list[ReportWarning]
    timings: dict[str, float] = field(repr=False)
    """Milliseconds spent on `read`, `preprocess`, `encode` and `decode`."""
    tags: list[tuple[str, float]] | None = field(default=None, repr=False)
    """The likeliest tags with their probabilities, or for a normal study only "normal"."""
    abnormality: float | None = field(default=None, repr=False)
    """The probability that the study is abnormal, as a mean over the views that were read."""
    passes: int = field(default=0, repr=False)
    """Over the decoder's weights. Drafts make them fewer than the tokens."""
    token_boxes: Sequence[Box] = field(default=(), repr=False)
    """Each token's attention, as `Sentence.box` gives a sentence's."""
    views: Sequence[View] = field(default=(), repr=False)
    token_images: Sequence[int] = field(default=(), repr=False)
    """The index of the view that each token attends to most, and that holds its box."""
    reported_tags: list[str] | None = field(default=None, repr=False)
    """Those of `tags` that the decoder was told are there."""
    lung_boxes: list[Box | None] | None = field(default=None, repr=False)
    """One for each image: None where it was not read, or no lungs were found."""
    patch_map: NDArray[np.float32] | None = field(default=None, repr=False)
    """[images, 4, 4]: each patch's probability of being abnormal, or 0 in a view not read."""
    backend: str | None = field(default=None, repr=False)
    """With `precision`, what wrote it, as the model names them."""
    precision: str | None = field(default=None, repr=False)
    observations: Sequence[Observation] = field(default=(), repr=False)
    """One for each of `Model.observations`, in that order."""

    @property
    def lung_box(self) -> Box | None:
        """The lungs in the first image in which they were found."""
        return next(filter(None, self.lung_boxes or ()), None)

    @property
    def token_confidences(self) -> list[float]:
        """Each token's probability."""
        return [math.exp(logprob) for logprob in self.logprobs]

    def __str__(self) -> str:
        return self.text
