"""Random framing and contrast, so that a model meets more than one hospital's look."""

from __future__ import annotations

import random
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor


def augmented(path: Path, size: int, rng: random.Random) -> Tensor:
    """A variation of one radiograph, centred on black as the engine does it: [1, size, size]."""
    with Image.open(path) as file:
        image = file.convert("L").rotate(rng.uniform(-4, 4), Image.Resampling.BILINEAR)
    left, top, right, bottom = (rng.uniform(0, 0.1) for _ in range(4))
    width, height = image.width * (1 - left - right), image.height * (1 - top - bottom)
    x, y, scale = image.width * left, image.height * top, size / max(width, height)
    columns, rows = round(width * scale), round(height * scale)
    image = image.resize((columns, rows), Image.Resampling.BILINEAR, (x, y, x + width, y + height))

    pixels = np.asarray(image, dtype=np.float32) / 255
    black, white = np.quantile(pixels, [rng.uniform(0, 0.08), rng.uniform(0.98, 1)])
    stretched = np.clip((pixels - black) / max(white - black, 1e-3), 0, 1)
    pixels = (pixels + rng.random() * (stretched - pixels)) ** (2 ** rng.uniform(-0.4, 1.0))

    canvas = torch.zeros(1, size, size)
    row, column = (size - rows) // 2, (size - columns) // 2
    canvas[0, row : row + rows, column : column + columns] = torch.from_numpy(pixels)
    return canvas
