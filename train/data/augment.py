"""Random framing and contrast, so that a model meets more than one hospital's look."""

from __future__ import annotations

import random
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ...convert.architecture import Architecture
from ...images import read_image

_MOST_CROPPED = 0.1  # of each edge
_MOST_DEGREES = 4


def read_batch(paths: Sequence[Path], arch: Architecture, rng: random.Random | None) -> Tensor:
    """[images, 1, size, size], each centred on black as the engine does it, and varied by `rng`."""
    rngs = [rng and random.Random(rng.random()) for _ in paths]
    with ThreadPoolExecutor(torch.get_num_threads()) as readers:
        return torch.stack(list(readers.map(_read, paths, [arch] * len(paths), rngs)))


def _read(path: Path, arch: Architecture, rng: random.Random | None) -> Tensor:
    image, size = Image.fromarray(read_image(path)), arch.image_size
    # A model must learn the aliasing that its own resize will show it.
    if arch.resize == "area":
        image = image.reduce(max(max(image.size) // (2 * size), 1))
    left, top, right, bottom = (rng.uniform(0, _MOST_CROPPED) if rng else 0 for _ in range(4))
    if rng:
        image = image.rotate(rng.uniform(-1, 1) * _MOST_DEGREES, Image.Resampling.BICUBIC)
    width, height = image.width * (1 - left - right), image.height * (1 - top - bottom)
    x, y, scale = image.width * left, image.height * top, size / max(width, height)
    columns, rows = max(round(width * scale), 1), max(round(height * scale), 1)
    box = (x, y, min(x + width, image.width), min(y + height, image.height))
    if arch.resize == "area":
        image = image.resize((columns, rows), Image.Resampling.HAMMING, box)
    else:
        method = Image.Resampling[arch.resize.upper()]
        image = image.transform((columns, rows), Image.Transform.EXTENT, box, method)

    pixels = np.asarray(image).clip(0, 1)
    if rng:
        black, white = np.quantile(pixels, [rng.uniform(0, 0.08), rng.uniform(0.98, 1)])
        stretched = np.clip((pixels - black) / max(white - black, 1e-3), 0, 1)
        pixels = (pixels + rng.random() * (stretched - pixels)) ** (2 ** rng.uniform(-0.4, 1.0))

    canvas = torch.zeros(1, size, size)
    row, column = (size - rows) // 2, (size - columns) // 2
    canvas[0, row : row + rows, column : column + columns] = torch.from_numpy(pixels)
    return canvas
