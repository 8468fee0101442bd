"""NIH's ChestX-ray14 (Wang et al., 2017), on which the paper pretrains."""

from __future__ import annotations

import contextlib
import csv
import itertools
import logging
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from ...convert.hierarchical import framing
from ...convert.hierarchical.networks import Hierarchical
from ...data import DataError
from ...images import read_image
from ..distributed import Workers
from ..views import readable
from .pictures import Cache, lung_crops
from .pretraining import Examples

_log = logging.getLogger(__name__)
_HEADER = "Image Index,Finding Label"
_NO_FINDING = "No Finding"
_BOX_SCALE = 1024  # boxes are in the pixels of the published images, which a copy may have reduced
_MAP_SIDE = 16
_INSIDE_A_BOX = 12.0  # a logit, so that patches are drawn from nowhere else


@dataclass(frozen=True)
class NihImage:
    path: Path
    findings: frozenset[str]
    boxes: tuple[tuple[float, ...], ...]  # corners, as shares of the image


def read_nih(folder: Path) -> list[NihImage]:
    """From Data_Entry_2017*.csv, BBox_List_2017.csv and the images, anywhere under `folder`."""
    files = {path.name: path for path in sorted(folder.rglob("*"))}
    boxes = defaultdict(list)
    for place, (name, _, *numbers) in _rows(folder, files, "BBox_List", columns=6):
        boxes[name].append(_corners(numbers, place))

    rows = [row for _, row in _rows(folder, files, "Data_Entry", columns=2)]
    images = [
        NihImage(files[name], frozenset(labels.split("|")) - {_NO_FINDING}, tuple(boxes[name]))
        for name, labels in rows
        if name in files
    ]
    if all(image.findings for image in images) or not any(image.boxes for image in images):
        raise DataError(
            f"{folder} needs an image with no finding and one with a box, but has {len(images):,} "
            f"of the {len(rows):,} images that its table lists. Unpack the others there."
        )
    _log.info("NIH: %d of %d images are here", len(images), len(rows))
    return images


def _corners(numbers: list[str], place: str) -> tuple[float, ...]:
    with contextlib.suppress(ValueError):
        left, top, width, height = box = [float(number) / _BOX_SCALE for number in numbers]
        if all(map(math.isfinite, box)) and width > 0 and height > 0:
            return left, top, left + width, top + height
    raise DataError(f"{place}: expected a box as x, y, width and height, but found {numbers}.")


def _rows(
    folder: Path, files: dict[str, Path], table: str, columns: int
) -> Iterator[tuple[str, list[str]]]:
    file = next((files[n] for n in files if n.startswith(table) and n.endswith(".csv")), None)
    if file is None:
        raise DataError(f"{folder} holds no {table}_2017.csv, so it is not NIH's ChestX-ray14.")
    try:
        with file.open(encoding="utf-8-sig", newline="") as lines:
            rows = [[cell.strip() for cell in row] for row in csv.reader(lines)]
    except (OSError, UnicodeError, csv.Error) as error:
        raise DataError(f"{file} cannot be read as a table: {error}") from None
    filled = [(f"{file}:{number}", row) for number, row in enumerate(rows, 1) if any(row)]
    # Columns are read by position, since NIH's header has one name for the box's four.
    if not filled or not ",".join(filled[0][1]).startswith(_HEADER):
        raise DataError(f"{file} is not as NIH publishes it: it must begin with '{_HEADER}'.")
    for place, row in filled[1:]:
        if len(row) < columns:
            raise DataError(f"{place}: expected {columns} columns, but found {len(row)}.")
        yield place, row[:columns]


def nih_examples(
    network: Hierarchical, images: list[NihImage], folder: Path, workers: Workers
) -> Examples:
    is_readable = readable([image.path for image in images], folder / "nih.json", workers)
    images = list(itertools.compress(images, is_readable))
    crops = lung_crops(network, [image.path for image in images], folder / "nih-crops", workers)
    names = sorted({name for image in images for name in image.findings})
    labels = [
        [bool(image.findings), *(name in image.findings for name in names)] for image in images
    ]

    def make(rows: range) -> Tensor:
        return torch.stack([_box_map(network, images[row]) for row in rows])[:, None].half()

    sources = [crops.path.name, repr([image.boxes for image in images])]
    maps = Cache.of(folder / "nih-boxes", sources, len(images), make, workers)
    located = [row for row, image in enumerate(images) if image.boxes]
    return Examples(crops, torch.tensor(labels).float(), maps, located, distils=False)


def _box_map(network: Hierarchical, image: NihImage) -> Tensor:
    """The boxes, drawn on the image and then cropped as it is."""
    if not image.boxes:
        return torch.zeros(_MAP_SIDE, _MAP_SIDE)
    pixels = read_image(image.path)
    rows, columns = pixels.shape
    mask = torch.zeros(rows, columns)
    for corners in image.boxes:
        left, top, right, bottom = (
            torch.tensor(corners).clamp(0, 1) * torch.tensor([columns, rows] * 2)
        ).int()
        mask[top : bottom + 1, left : right + 1] = 1
    arch = network.arch
    bounds = framing.crop_bounds(network.find_lungs(pixels), pixels, arch.lung_margin)
    cropped = torch.from_numpy(
        framing.fit(framing.part_of(mask.numpy(), bounds), (arch.rows, arch.columns))
    )
    return _INSIDE_A_BOX * torch.nn.functional.adaptive_max_pool2d(cropped[None], _MAP_SIDE)[0]
