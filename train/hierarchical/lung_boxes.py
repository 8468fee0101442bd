"""A set of radiographs with a box round the lungs of each."""

from __future__ import annotations

import json
import random
from dataclasses import dataclass
from pathlib import Path

from ...data import DataError

_HELD_OUT_SHARE = 0.2


@dataclass(frozen=True)
class LungBox:
    path: Path
    corners: tuple[float, ...]  # left, top, right and bottom, as shares of the image
    patient: str


def read_lung_boxes(source: Path) -> tuple[list[LungBox], list[LungBox]]:
    """From boxes.jsonl or its folder: the boxes to learn from, and those of patients held out."""
    file = source / "boxes.jsonl" if source.is_dir() else source
    try:
        lines = file.read_text("utf-8-sig").split("\n")
    except (OSError, UnicodeError) as error:
        raise DataError(f"{file} cannot be read as lung boxes: {error}") from None
    boxes = [_read_line(line, file, n) for n, line in enumerate(lines, 1) if line.strip()]
    patients = sorted({box.patient for box in boxes})
    if len(patients) < 2:
        raise DataError(f"{file} needs the lung boxes of two patients, but has {len(patients)}.")
    held_out = set(random.Random(0).sample(patients, max(int(_HELD_OUT_SHARE * len(patients)), 1)))
    return (
        [box for box in boxes if box.patient not in held_out],
        [box for box in boxes if box.patient in held_out],
    )


def _read_line(line: str, file: Path, number: int) -> LungBox:
    try:
        row = json.loads(line)
        left, top, right, bottom = map(float, row["box"])
        path, patient = file.parent / row["file"], str(row.get("patient", row["file"]))
    except (ValueError, TypeError, KeyError):
        raise DataError(
            f'{file}:{number}: expected {{"file": ..., "box": [left, top, right, bottom]}}.'
        ) from None
    if not (0 <= left < right <= 1 and 0 <= top < bottom <= 1):
        raise DataError(f"{file}:{number}: expected a box in shares of the image, from 0 to 1.")
    if not path.is_file():
        raise DataError(f"{file}:{number}: the image {path} is missing.")
    return LungBox(path, (left, top, right, bottom), patient)
