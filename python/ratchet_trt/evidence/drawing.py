"""Pictures of radiographs and of attention."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from ..errors import ImageError
from ..images import Study, read_image, views_of
from ..images.arrays import Pixels
from .attention import Evidence, seen_part
from .views import View, eight_bit

GLOW = np.array(
    [
        (214, 64, 38, 0),
        (226, 78, 32, 46),
        (246, 122, 26, 104),
        (255, 168, 38, 136),
        (255, 214, 92, 156),
    ]
)
"""RGBA at even steps from the lowest attention to the highest. The anatomy shows through all."""
_BOX_COLOUR = "#f2600c"
_PATCH_COLOUR = (40, 130, 255)
_PATCH_OPACITY = 0.65  # at a probability of 1
_FLAT = np.float32(1e-6)  # differences below this are rounding
_SAME_GREY = 2  # levels by which two decoders may differ


def radiographs(views: Sequence[View], study: Study | None) -> list[Image.Image]:
    """The views' thumbnails, or the full images if `study` holds them."""
    if study is None:
        return [Image.fromarray(view.thumbnail) for view in views]
    images = [read_image(source) for source in views_of(study)]
    if len(images) != len(views) or not all(map(_shows, views, images)):
        raise ImageError(
            "study: is not what this report was written for. Give the same views, in order."
        )
    return [Image.fromarray(eight_bit(pixels)) for pixels in images]


def heat(evidence: Evidence, size: tuple[int, int]) -> Image.Image:
    """The seen part, in greys from the map's lowest value to its highest. A flat map is black."""
    values = evidence.over_seen_part(size)
    values -= values.min()
    values /= max(values.max(), _FLAT)
    return Image.fromarray(eight_bit(values))


def overlay(radiograph: Image.Image, evidence: Evidence) -> Image.Image:
    """At the view's own size, even from a thumbnail, so that boxes index the result."""
    size = evidence.view.size
    picture = radiograph.resize(size, Image.Resampling.BICUBIC).convert("RGB")
    left, top, right, bottom = seen_part(evidence.view)
    glow = heat(evidence, (right - left, bottom - top))
    steps = np.linspace(0, 255, len(GLOW))
    ramp = np.column_stack([np.interp(range(256), steps, channel) for channel in GLOW.T])
    glow.putpalette(ramp.astype(np.uint8).tobytes(), "RGBA")
    glow = glow.convert("RGBA")
    picture.paste(glow, (left, top), glow)
    if evidence.box:
        left, top, right, bottom = evidence.box
        ImageDraw.Draw(picture).rectangle(
            (left, top, right - 1, bottom - 1), outline=_BOX_COLOUR, width=1 + max(size) // 500
        )
    return picture


def patch_shade(view: View, patch_map: NDArray[np.float32], size: tuple[int, int]) -> Image.Image:
    """The seen part, each point tinted by the mean probability of the patches that cover it."""
    start, end = np.reshape(seen_part(view), (2, 2))
    corners = np.rint((np.reshape(view.patches, (-1, 2, 2)) - start) / (end - start) * size)
    total, count = np.zeros((2, *size[::-1]), np.float32)
    for ((left, top), (right, bottom)), p in zip(corners.astype(int), patch_map.flat, strict=True):
        total[top:bottom, left:right] += p
        count[top:bottom, left:right] += 1
    shade = Image.new("RGB", size, _PATCH_COLOUR)
    shade.putalpha(Image.fromarray(eight_bit(_PATCH_OPACITY * total / count.clip(min=1))))
    return shade


def _shows(view: View, pixels: Pixels) -> bool:
    """Attention on another patient's radiograph would look just as convincing."""
    other = View.of(pixels)
    return other.size == view.size and np.allclose(other.thumbnail, view.thumbnail, atol=_SAME_GREY)
