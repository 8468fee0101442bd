"""The attention behind a part of a report, mapped back to the pixels as given."""

from __future__ import annotations

from collections.abc import Sized
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..base.arguments import one_of, whole_number
from .report_data import ReportData
from .views import Box, View


@dataclass(frozen=True, eq=False)
class Evidence:
    image: int
    view: View
    cells: NDArray[np.float32]
    box: Box | None

    def spread(self) -> NDArray[np.float32]:
        """Over the whole view, with zeros where the model did not see it."""
        left, top, right, bottom = seen_part(self.view)
        width, height = self.view.size
        seen = self.over_seen_part((right - left, bottom - top))
        return np.pad(seen, ((top, height - bottom), (left, width - right)))

    def over_seen_part(self, size: tuple[int, int]) -> NDArray[np.float32]:
        """Interpolates between the cells' centres, to an array of that width and height."""
        if self.view.grid is None:
            return np.zeros(size[::-1], np.float32)
        left, top, right, bottom = self.view.grid
        corners = np.reshape(seen_part(self.view), (2, 2))
        shares = ((corners - (left, top)) / (right - left, bottom - top)).clip(0, 1)
        in_cells = tuple((shares * self.cells.shape[::-1]).flat)
        smooth = Image.fromarray(self.cells).resize(size, Image.Resampling.BICUBIC, in_cells)
        return np.asarray(smooth).clip(min=0)


def seen_part(view: View) -> Box:
    """The grid is no guide to this, since its padding may lie over what was cropped away."""
    return view.crop or (0, 0, *view.size)


def is_cropped(view: View) -> bool:
    return seen_part(view) != (0, 0, *view.size)


def what_was_seen(view: View) -> str:
    """Of a view that is cropped."""
    part = "the lungs that it found, with a margin" if view.patches else "the picture's middle"
    return f"The model saw only {part}."


def select(
    report: ReportData,
    sentence: int | None = None,
    token: int | None = None,
    head: int | None = None,
    image: int | None = None,
) -> Evidence:
    """Checks the indices that `Report.attention_map` takes."""
    if not report.views:
        raise ValueError("this report holds no views to draw on. Generate it again.")
    if sentence is not None and token is not None:
        raise ValueError("give a sentence or a token, not both.")
    tokens, most, box = slice(None), None, None
    if sentence is not None:
        chosen = report.sentences[_index("sentence", sentence, report.sentences)]
        tokens, most, box = slice(*chosen.token_range), chosen.image, chosen.box
    if token is not None:
        token = _index("token", token, report.tokens)
        tokens = slice(token, token + 1)
        most, box = report.token_images[token], report.token_boxes[token]
    if head is not None:
        head = _index("head", head, range(report.head_attention.shape[1]))
        most, box = None, None  # they belong to the mean over heads

    maps = report.attention[tokens] if head is None else report.head_attention[tokens, head]
    mean = maps.sum(axis=0) / np.float32(max(len(maps), 1))
    if most is None:
        read = [index for index, view in enumerate(report.views) if view.grid]
        most = max(read, key=lambda index: mean[index].sum())
    image = most if image is None else _index("image", image, report.views)
    return Evidence(image, report.views[image], mean[image], box if image == most else None)


def of_observation(report: ReportData, name: str) -> Evidence:
    by_name = {seen.name: seen for seen in report.observations}
    if not by_name:
        raise ValueError("this report has no observations. Load its model with a second_reader.")
    seen = by_name[one_of("an observation", name, by_name)]
    if not (seen.evidence and report.views):
        raise ValueError("this report holds no views to draw on. Generate it again.")
    view = replace(report.views[seen.image], grid=seen.evidence.grid, crop=seen.evidence.seen)
    box = None if seen.state == "absent" else seen.box
    return Evidence(seen.image, view, seen.evidence.shares, box)


def of_word(report: ReportData, tokens: slice) -> Evidence:
    """The box surrounds those of the word's tokens that lie in the view it attends to most."""
    mean = report.attention[tokens].mean(axis=0)
    images, boxes = report.token_images[tokens], report.token_boxes[tokens]
    image = max(images, key=lambda index: mean[index].sum())
    in_view = (box for box, index in zip(boxes, images, strict=True) if index == image)
    lefts, tops, rights, bottoms = zip(*in_view, strict=True)
    box = min(lefts), min(tops), max(rights), max(bottoms)
    return Evidence(image, report.views[image], mean[image], box)


def _index(name: str, value: int, items: Sized) -> int:
    count = len(items)
    if not -count <= whole_number(name, value) < count:
        raise ValueError(f"there is no {name} {value}: this report has {count}, counted from 0.")
    return int(value) % count
