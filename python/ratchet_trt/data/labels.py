"""A table's column for each finding, and its boxes."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from .cells import as_text
from .findings import finding_named
from .study import Mark

_ANSWERS = {
    True: re.compile(r"\+?1(?:[.,]0+)?|true|yes|y|present|positive|pos|\+", re.IGNORECASE),
    False: re.compile(r"0(?:[.,]0+)?|false|no|n|absent|negative|neg", re.IGNORECASE),
    None: re.compile(r"|[-\u2212]1(?:[.,]0+)?|uncertain", re.IGNORECASE),  # CheXpert's -1
}


def read_labels(fields: Mapping[str, Any], others: Sequence[str]) -> dict[str, bool]:
    """The findings that a row knows to be there or not. A blank cell is unknown, and never a no."""
    labels: dict[str, bool] = {}
    for column, value in fields.items():
        if name := finding_named(column, others):
            answer = _answer(as_text(value, column), column)
            if answer is not None and labels.setdefault(name, answer) != answer:
                raise ValueError(f"two columns disagree about {name}")
    return labels


def _answer(text: str, column: str) -> bool | None:
    for answer, spellings in _ANSWERS.items():
        if spellings.fullmatch(text):
            return answer
    raise ValueError(f"{column} must be 1, 0, or blank for unknown, not {text[:40]!r}")


def read_marks(value: Any, images: Sequence[str]) -> dict[str, tuple[Mark, ...]]:
    """The boxes of a row, by its image. Those round a finding with no fixed name are left out."""
    if not images or not (value if isinstance(value, list) else as_text(value, "boxes")):
        return {}
    try:
        items = json.loads(value) if isinstance(value, str) else value
        marks = [_mark(*item) for item in items]
    except (ValueError, TypeError, RecursionError, OverflowError):
        raise ValueError('boxes must be written as [["Mass", left, top, right, bottom]]') from None
    if marks and len(images) > 1:
        raise ValueError("a row with boxes must have one image, so give each image a row")
    return {images[0]: tuple(mark for mark in marks if mark.finding)}


def _mark(finding: str, *corners: Any) -> Mark:
    left, top, right, bottom = box = tuple(map(float, corners))
    if not (all(map(math.isfinite, box)) and left < right and top < bottom):
        raise ValueError
    return Mark(finding_named(finding) or "", (left, top, right, bottom))
