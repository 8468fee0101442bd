"""Which images of a study a network trains on, and their batches."""

from __future__ import annotations

import dataclasses
import json
import logging
import random
from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, get_args

import numpy as np
import torch
from torch import Tensor

from ..base.atomic import replacing
from ..convert import Architecture, random_checkpoint
from ..data import Image, Study, View
from ..errors import ImageError
from ..report import Report
from .distributed import Workers
from .engine import load_on_cpu

_log = logging.getLogger(__name__)
_STAND_IN = Architecture(
    image_size=64,
    resize="area",
    stem_channels=4,
    blocks=(1,),
    growth=4,
    bottleneck=4,
    layers=1,
    width=8,
    heads=1,
    head_width=8,
    ffn_width=8,
    vocabulary_size=8,
)
_STUDIES_PER_LINE = 500
_VIEW_DROPOUT = 0.2
_View = TypeVar("_View")


def views_cache(folder: Path, source: int) -> Path:
    return folder / (f"views-{source}.json" if source else "views.json")


def with_views_read(
    studies: Sequence[Study], views: int, cache: Path, workers: Workers
) -> list[Study]:
    """The studies with only the images that a model of that many views would read.

    Every image is decoded once here, so that a damaged one cannot stop a run hours later.
    """
    answers = _asked_once(lambda: _ask_engine(studies, views), cache, workers)
    kept = []
    for study, answer in zip(studies, answers, strict=True):
        if isinstance(answer, str):
            _log.warning("Left out: %s", answer)
        elif any(study.images[index].view != "lateral" for index in answer):
            kept.append(dataclasses.replace(study, images=tuple(study.images[i] for i in answer)))
    if len(kept) < len(studies):
        _log.info("Studies with a damaged image or no frontal one: %d", len(studies) - len(kept))
    return kept


def with_views_named(
    studies: Sequence[Study], views: int, cache: Path, workers: Workers
) -> list[Study]:
    """The studies with up to `views` images, each frontal or lateral by the data or the guard.

    As above, every image is decoded once.
    """
    images = [image for study in studies for image in study.images]

    def view_of(report: Report) -> list[str]:
        is_lateral = any(warning.code == "wrong_view" for warning in report.warnings)
        return ["lateral" if is_lateral else "frontal"]

    answers = iter(
        _asked_once(lambda: _each_report([[i.path] for i in images], 1, view_of), cache, workers)
    )
    kept = []
    for study in studies:
        pairs = [(image, next(answers)) for image in study.images]
        if faults := [answer for _, answer in pairs if isinstance(answer, str)]:
            _log.warning("Left out: %s", faults[0])
        else:
            named = [Image(image.path, image.view or view) for image, (view,) in pairs]
            kept.append(dataclasses.replace(study, images=_most_useful(named, views)))
    return kept


def readable(paths: Sequence[Path], cache: Path, workers: Workers) -> list[bool]:
    """Whether each image can be decoded. The others are named in the log."""
    answers = _asked_once(
        lambda: _each_report([[p] for p in paths], 1, lambda _: []), cache, workers
    )
    for fault in filter(None, answers):
        _log.warning("Left out: %s", fault)
    return [not answer for answer in answers]


def _most_useful(images: list[Image], views: int) -> tuple[Image, ...]:
    """In their order. As in the engine, a frontal view is kept first, and then a lateral one."""
    firsts = [[image for image in images if image.view == view][:1] for view in get_args(View)]
    ranked = list(dict.fromkeys([*firsts[0], *firsts[1], *images]))
    return tuple(image for image in images if image in ranked[:views])


def _asked_once(ask: Callable[[], list[Any]], cache: Path, workers: Workers) -> list[Any]:
    if workers.leads and not cache.exists():
        with replacing(cache) as partial:
            partial.write_text(json.dumps(ask()))
    workers.wait()
    return list(json.loads(cache.read_text()))


def _ask_engine(studies: Sequence[Study], views: int) -> list[Any]:
    def views_read(report: Report) -> list[int]:
        return list(np.flatnonzero(report.attention.sum(axis=(0, 2, 3))).tolist())

    return _each_report([[i.path for i in study.images] for study in studies], views, views_read)


def _each_report(
    studies: list[list[Path]], views: int, answer: Callable[[Report], list[Any]]
) -> list[Any]:
    """Each study's answer, or its error as text.

    The engine checks and chooses views before it runs the network, so any small network will do.
    """
    model = load_on_cpu(random_checkpoint(dataclasses.replace(_STAND_IN, views=views)))
    answers: list[Any] = []
    for report in model.generate_many(
        studies, errors="return", strict=False, min_tokens=1, max_tokens=1
    ):
        if len(answers) % _STUDIES_PER_LINE == 0:
            _log.info("images %d/%d", len(answers), len(studies))
        answers.append(str(report) if isinstance(report, ImageError) else answer(report))
    return answers


def some_of(views: Sequence[_View], rng: random.Random | None) -> Sequence[_View]:
    """A model of several views must also read a study that lacks some."""
    return [view for view in views if not rng or rng.random() > _VIEW_DROPOUT] or views


def presence(studies: Sequence[Sized]) -> Tensor:
    """[studies, views]"""
    counts = torch.tensor([len(views) for views in studies])
    return torch.arange(int(counts.max())) < counts[:, None]


@dataclass(frozen=True)
class Views:
    """The images of a batch of studies, which need not have as many each."""

    paths: list[Path]
    present: Tensor  # [studies, views]

    @classmethod
    def of(cls, studies: Sequence[Study], rng: random.Random | None = None) -> Views:
        chosen = [some_of(study.images, rng) for study in studies]
        return cls([image.path for images in chosen for image in images], presence(chosen))

    def by_study(self, values: Tensor, padding: float = 0) -> Tensor:
        """From [images, ...] to [studies, views, ...]."""
        padded = values.new_full((*self.present.shape, *values.shape[1:]), padding)
        padded[self.present] = values
        return padded

    def end_to_end(self, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Each study's cells [studies, views * cells, width], and which of them are padding."""
        is_absent = ~self.present.repeat_interleave(memory.shape[1], dim=1)
        return self.by_study(memory).flatten(1, 2), is_absent.to(memory.device)
