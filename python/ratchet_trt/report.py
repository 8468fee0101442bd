"""What `generate` returns."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from . import _engine
from .evidence.report_data import DRAFT_NOTICE, ReportData, ReportWarning, Sentence
from .evidence.views import View

if TYPE_CHECKING:
    from PIL.Image import Image

    from .images import Study

__all__ = ["DRAFT_NOTICE", "Report", "ReportWarning", "Sentence", "from_engine"]

_PATCH_GRID = (4, 4)
WARNING_CODES = (
    *("not_chest", "wrong_view", "unprocessed", "low_contrast", "inverted", "rotated"),
    *("lungs_not_found", "views_ignored", "frontal_ignored", "cut_off", "repetition"),
    *("cites_prior", "unnamed_abnormality", "prefix_unjudged", "wording_unjudged"),
)
"""All that the engine can raise."""


@dataclass(frozen=True, eq=False)
class Report(ReportData):
    """A draft report and its evidence."""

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
        from .evidence.attention import select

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
        from .evidence.attention import select
        from .evidence.drawing import overlay, radiographs

        evidence = select(self, sentence, token, head, image)
        return overlay(radiographs(self.views, study)[evidence.image], evidence)

    def to_html(self, title: str | None = None, *, study: Study | None = None) -> str:
        """A self-contained page on which pointing at a word or sentence lights up its attention.

        A report keeps only thumbnails. Pass its `study` again to show the full detail.
        """
        from .evidence.page import render

        return render(self, title, study)

    def _repr_html_(self) -> str | None:
        from .evidence.page import framed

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
        views=[dataclasses.replace(v, grid=grid) for v, grid in zip(views, raw.grids, strict=True)],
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
