"""What `generate` returns."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from . import _engine
from .views import Box as Box
from .views import View

if TYPE_CHECKING:
    from PIL.Image import Image

    from .model import Study

DRAFT_NOTICE = "Machine-written draft. Not checked by a clinician, and not for diagnosis."
_PATCH_GRID = (4, 4)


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


@dataclass(frozen=True, eq=False)
class Report:
    """A draft report and its evidence. Per-token fields leave out the start and end tokens."""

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
    """Those of `tags` that passed their thresholds. The decoder was told of no others."""
    lung_boxes: list[Box | None] | None = field(default=None, repr=False)
    """One for each image: None where it was not read, or no lungs were found."""
    patch_map: NDArray[np.float32] | None = field(default=None, repr=False)
    """[images, 4, 4]: each patch's probability of being abnormal, or 0 in a view not read."""
    backend: str | None = field(default=None, repr=False)
    """With `precision`, what wrote it, as the model names them."""
    precision: str | None = field(default=None, repr=False)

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

    def attention_map(
        self,
        *,
        sentence: int | None = None,
        token: int | None = None,
        head: int | None = None,
        image: int | None = None,
    ) -> NDArray[np.float32]:
        """Attention as [rows, columns], over the pixels that `read_image` returns for a view.

        It is the mean over the whole report and all heads, in the view that this attends to most,
        unless the indices say otherwise. It is not a lesion's location.
        """
        from .evidence import select

        return select(self, sentence, token, head, image).spread()

    def overlay(
        self,
        *,
        sentence: int | None = None,
        token: int | None = None,
        head: int | None = None,
        image: int | None = None,
        study: Study | None = None,
    ) -> Image:
        """`attention_map` drawn on its view, with the box of a sentence or token.

        A report keeps only thumbnails. Pass its `study` again to draw on the full detail.
        """
        from .drawing import overlay, radiographs
        from .evidence import select

        evidence = select(self, sentence, token, head, image)
        return overlay(radiographs(self.views, study)[evidence.image], evidence)

    def to_html(self, title: str | None = None, *, study: Study | None = None) -> str:
        """A self-contained page on which pointing at a word or sentence lights up its attention.

        A report keeps only thumbnails. Pass its `study` again to show the full detail.
        """
        from .page import render

        return render(self, title, study)

    def _repr_html_(self) -> str | None:
        from .page import framed

        return framed(self.to_html()) if self.views else None

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON, marked as a draft. Attention maps and pictures are left out."""
        shown = {
            field.name: getattr(self, field.name)
            for field in dataclasses.fields(self)
            if field.name not in ("attention", "head_attention", "views")
        }
        is_assessed = self.abnormality is not None
        return {
            "notice": DRAFT_NOTICE,
            **shown,
            "patch_map": None if self.patch_map is None else self.patch_map.tolist(),
            "patch_boxes": [list(view.patches) for view in self.views] if is_assessed else None,
            "crops": [view.crop for view in self.views] if is_assessed else None,
            "sentences": [dataclasses.asdict(sentence) for sentence in self.sentences],
            "warnings": [dataclasses.asdict(warning) for warning in self.warnings],
        }


def from_engine(
    raw: _engine.Report, shape: tuple[int, int, int], read_ms: float, views: Sequence[View]
) -> Report:
    """`shape` is the model's heads, rows and columns of attention."""
    heads, rows, columns = shape
    report = Report(
        text=raw.text,
        findings=raw.findings,
        impression=raw.impression,
        token_ids=raw.token_ids,
        tokens=raw.tokens,
        logprobs=raw.logprobs.tolist(),
        attention=raw.attention.reshape(-1, raw.images, rows, columns),
        head_attention=raw.head_attention.reshape(-1, heads, raw.images, rows, columns),
        sentences=[
            Sentence(s.text, s.confidence, s.image, s.box, s.token_range) for s in raw.sentences
        ],
        stop_reason=raw.stop_reason,
        warnings=[ReportWarning(warning.code, warning.message) for warning in raw.warnings],
        timings={"read": read_ms, **raw.timings},
        passes=raw.passes,
        token_images=raw.token_images,
        token_boxes=raw.token_boxes,
        views=[View(v.size, v.thumbnail, grid) for v, grid in zip(views, raw.grids, strict=True)],
    )
    return report if raw.abnormality is None else _with_assessment(report, raw)


def _with_assessment(report: Report, raw: _engine.Report) -> Report:
    tags, regions = raw.tags, raw.regions
    patch_map = np.zeros((len(regions), *_PATCH_GRID), np.float32)
    views = list(report.views)
    for index, found in enumerate(regions):
        if found:
            patch_map[index].flat = found.patch_map
            views[index] = dataclasses.replace(views[index], crop=found.crop, patches=found.patches)
    return dataclasses.replace(
        report,
        abnormality=raw.abnormality,
        tags=[(tag.name, tag.probability) for tag in tags],
        reported_tags=[tag.name for tag in tags if tag.reported],
        lung_boxes=[found.lungs if found else None for found in regions],
        patch_map=patch_map,
        views=views,
    )
