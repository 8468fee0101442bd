"""Random framing and contrast, so that a model meets more than one hospital's look."""

from __future__ import annotations

import cmath
import dataclasses
import math
import random
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from PIL import Image as Picture
from torch import Tensor

from ...convert.architecture import Architecture
from ...data import Image, Mark
from ...images import read_image

_MOST_CROPPED = 0.1  # of each edge
_MOST_DEGREES = 4


def read_batch(paths: Sequence[Path], arch: Architecture, rng: random.Random | None) -> Tensor:
    """[images, 1, size, size], each centred on black as the engine does it, and varied by `rng`."""
    return read_marked([Image(path) for path in paths], arch, rng)[0]


def read_marked(
    images: Sequence[Image], arch: Architecture, rng: random.Random | None
) -> tuple[Tensor, list[list[Mark]]]:
    """The same, and each image's boxes where they now lie, as shares of the side."""
    rngs = [rng and random.Random(rng.random()) for _ in images]
    with ThreadPoolExecutor(torch.get_num_threads()) as readers:
        canvases, marks = zip(*readers.map(_read, images, [arch] * len(images), rngs), strict=True)
    return torch.stack(canvases), list(marks)


def _read(
    source: Image, arch: Architecture, rng: random.Random | None
) -> tuple[Tensor, list[Mark]]:
    image, size = Picture.fromarray(read_image(source.path)), arch.image_size
    # A model must learn the aliasing that its own resize will show it.
    reduction = max(max(image.size) // (2 * size), 1) if arch.resize == "area" else 1
    image = image.reduce(reduction)
    left, top, right, bottom = (rng.uniform(0, _MOST_CROPPED) if rng else 0 for _ in range(4))
    degrees = rng.uniform(-1, 1) * _MOST_DEGREES if rng else 0
    image = image.rotate(degrees, Picture.Resampling.BICUBIC)
    pivot = complex(*image.size) / 2
    width, height = image.width * (1 - left - right), image.height * (1 - top - bottom)
    x, y, scale = image.width * left, image.height * top, size / max(width, height)
    columns, rows = max(round(width * scale), 1), max(round(height * scale), 1)
    box = (x, y, min(x + width, image.width), min(y + height, image.height))
    if arch.resize == "area":
        image = image.resize((columns, rows), Picture.Resampling.HAMMING, box)
    else:
        method = Picture.Resampling[arch.resize.upper()]
        image = image.transform((columns, rows), Picture.Transform.EXTENT, box, method)

    pixels = np.asarray(image).clip(0, 1)
    if rng:
        black, white = np.quantile(pixels, [rng.uniform(0, 0.08), rng.uniform(0.98, 1)])
        stretched = np.clip((pixels - black) / max(white - black, 1e-3), 0, 1)
        pixels = (pixels + rng.random() * (stretched - pixels)) ** (2 ** rng.uniform(-0.4, 1.0))

    canvas = torch.zeros(1, size, size)
    row, column = (size - rows) // 2, (size - columns) // 2
    canvas[0, row : row + rows, column : column + columns] = torch.from_numpy(pixels)

    def moved(mark: Mark) -> Mark:
        """Its centre turns with the image, and its sides stay upright."""
        first, last = (complex(*corner) / reduction for corner in (mark.box[:2], mark.box[2:]))
        centre = pivot + ((first + last) / 2 - pivot) * cmath.rect(1, -math.radians(degrees))
        first, last = (
            ((centre + half - complex(x, y)) * scale + complex(column, row)) / size
            for half in ((first - last) / 2, (last - first) / 2)
        )
        return dataclasses.replace(mark, box=(first.real, first.imag, last.real, last.imag))

    return canvas, list(map(moved, source.marks))
