"""What `generate` returns."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from . import _engine
from .evidence.observation import EvidenceMap, Observation
from .evidence.plain_text import as_text
from .evidence.report_data import DRAFT_NOTICE, ReportData, ReportWarning, Sentence
from .evidence.views import View

if TYPE_CHECKING:
    from PIL.Image import Image

    from .images import Study

__all__ = ["DRAFT_NOTICE", "Observation", "Report", "ReportWarning", "Sentence", "from_engine"]

_PATCH_GRID = (4, 4)
WARNING_CODES = (
    *("not_chest", "wrong_view", "unprocessed", "low_contrast", "inverted", "rotated"),
    *("lungs_not_found", "views_ignored", "frontal_ignored", "cut_off", "repetition"),
    *("cites_prior", "unnamed_abnormality", "prefix_unjudged", "wording_unjudged"),
    *("nothing_ruled_out", "contradicted", "unsupported_claim", "unreported_finding"),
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

    def observation_map(self, name: str) -> NDArray[np.float32]:
        """The evidence for a finding as [rows, columns], over the pixels of its view."""
        from .evidence.attention import of_observation

        return of_observation(self, name).spread()

    def overlay(
        self,
        *,
        sentence: int | None = None,
        token: int | None = None,
        head: int | None = None,
        image: int | None = None,
        observation: str | None = None,
        study: Study | None = None,
    ) -> Image:
        """`attention_map` or an observation's map, drawn on its view with its box.

        A report keeps only thumbnails. Pass its `study` again to draw on the full detail.
        """
        from .evidence.attention import of_observation, select
        from .evidence.drawing import overlay, radiographs

        if observation is None:
            evidence = select(self, sentence, token, head, image)
        elif (sentence, token, head, image) == (None,) * 4:
            evidence = of_observation(self, observation)
        else:
            raise ValueError("an observation has its own map. Leave out the other indices.")
        return overlay(radiographs(self.views, study)[evidence.image], evidence)

    def to_text(self) -> str:
        """For pasting: the draft notice, the warnings and the named sections."""
        return as_text(self)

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
            "observations": [seen.to_dict() for seen in self.observations],
        }


def from_engine(
    raw: _engine.Report, shape: tuple[int, int, int], read_ms: float, views: Sequence[View]
) -> Report:
    """`shape` is the model's heads, rows and columns of attention."""
    heads, rows, columns = shape
    tokens = len(raw.tokens)
    report = Report(
        text=raw.text,
        findings=raw.findings,
        impression=raw.impression,
        token_ids=raw.token_ids,
        tokens=raw.tokens,
        logprobs=raw.logprobs.tolist(),
        attention=raw.attention.reshape(tokens, raw.images, rows, columns),
        head_attention=raw.head_attention.reshape(tokens, heads, raw.images, rows, columns),
        sentences=[
            Sentence(s.text, s.confidence, s.image, s.box, s.token_range) for s in raw.sentences
        ],
        stop_reason=raw.stop_reason,
        warnings=[ReportWarning(w.code, w.message, w.sentence) for w in raw.warnings],
        timings={"read": read_ms, **raw.timings},
        passes=raw.passes,
        token_images=raw.token_images,
        token_boxes=raw.token_boxes,
        views=list(map(_with_grid, views, raw.grids)),
        observations=list(map(_observation, raw.observations)),
    )
    return report if raw.abnormality is None else _with_assessment(report, raw)


def _with_grid(view: View, grid: tuple[float, float, float, float] | None) -> View:
    """A grid that ends inside the picture is that of a model which crops."""
    whole = (0, 0, *view.size)
    left, top, right, bottom = np.clip(grid or whole, 0, view.size * 2).round().astype(int).tolist()
    seen = (left, top, right, bottom)
    return dataclasses.replace(view, grid=grid, crop=None if seen == whole else seen)


def _observation(raw: _engine.Observation) -> Observation:
    evidence = EvidenceMap(raw.shares, raw.grid, raw.seen)
    return Observation(raw.name, raw.probability, raw.state, raw.image, raw.box, evidence)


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
