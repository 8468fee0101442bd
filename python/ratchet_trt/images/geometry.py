"""What a DICOM header says of a picture's shape: its shutters, its pixels' aspect and its turn."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from pydicom import Dataset

from . import header
from .arrays import Pixels

_SPACINGS = ("PixelSpacing", "ImagerPixelSpacing", "NominalScannedPixelSpacing", "PixelAspectRatio")
_EDGES = ("LeftVertical", "UpperHorizontal", "RightVertical", "LowerHorizontal")
_AXES = {"L": "L", "R": "L", "F": "F", "H": "F", "A": "A", "P": "A"}
_AS_GOOD_AS_SQUARE = 0.01


def hidden_by_shutters(dataset: Dataset) -> NDArray[np.bool_] | None:
    """PS3.3 C.7.6.11. A shutter that is incomplete, or leaves nothing, is a placeholder."""
    hidden = None
    for shape in header.written(dataset, "ShutterShape").upper().split("\\"):
        opening = _opening(shape.strip(), dataset)
        if opening is not None and opening.sum() > max(opening.shape):
            hidden = ~opening if hidden is None else hidden | ~opening
    return None if hidden is None or hidden.all() else hidden


def shutter_grey(dataset: Dataset) -> float:
    return float(dataset.get("ShutterPresentationValue") or 0) / 65535


def _opening(shape: str, dataset: Dataset) -> NDArray[np.bool_] | None:
    def positions(*keywords: str) -> list[float]:
        return [number - 1 for keyword in keywords for number in header.numbers(dataset, keyword)]

    if not shape:
        return None
    mask = Image.new("1", (dataset.Columns, dataset.Rows))
    draw = ImageDraw.Draw(mask)
    if shape == "RECTANGULAR":
        edges = positions(*(f"Shutter{edge}Edge" for edge in _EDGES))
        if len(edges) == 4 and edges[0] < edges[2] and edges[1] < edges[3]:
            draw.rectangle(edges, 1)
    elif shape == "CIRCULAR":
        centre = positions("CenterOfCircularShutter")
        across = header.number(dataset, "RadiusOfCircularShutter") or 0
        if len(centre) == 2 and across > 0:
            y, x = centre
            down = across / _height_over_width(dataset)
            rows, columns = np.ogrid[: dataset.Rows, : dataset.Columns]
            return np.asarray(((rows - y) / down) ** 2 <= 1 - ((columns - x) / across) ** 2)
    elif shape == "POLYGONAL":
        corners = positions("VerticesOfThePolygonalShutter")
        if len(corners) >= 6:
            draw.polygon(list(zip(corners[1::2], corners[::2], strict=False)), 1)
    return np.asarray(mask)


def with_square_pixels(pixels: Pixels, dataset: Dataset) -> Pixels:
    """Shrinks the finer axis, so that no header can make a picture grow."""
    aspect = _height_over_width(dataset)
    if abs(aspect - 1) <= _AS_GOOD_AS_SQUARE:
        return pixels
    rows, columns = pixels.shape
    size = (max(round(columns / max(aspect, 1)), 1), max(round(rows * min(aspect, 1)), 1))
    return np.array(Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR))


def _height_over_width(dataset: Dataset) -> float:
    for keyword in _SPACINGS:
        spacing = header.numbers(dataset, keyword)
        if len(spacing) == 2 and min(spacing) > 0:
            return spacing[0] / spacing[1]
    return 1


def upright(pixels: Pixels, dataset: Dataset) -> Pixels:
    """With the head at the top, and the patient's left on the picture's right."""
    across, down = _directions(dataset)
    if _AXES.get(across) == "F":
        pixels, across, down = pixels.T, down, across
    return np.ascontiguousarray(pixels[:: -1 if down == "H" else 1, :: -1 if across == "R" else 1])


def upright_orientation(dataset: Dataset) -> list[str]:
    """The PatientOrientation of `upright`'s picture."""
    across = "".join(_directions(dataset)).strip("FH")
    return [across.replace("R", "L"), "F"] if across else []


def _directions(dataset: Dataset) -> tuple[str, str]:
    """Where the rows and the columns run to, if one of them runs along the body."""
    stated = header.written(dataset, "PatientOrientation").upper().partition("\\")
    across, down = (direction.strip()[:1] for direction in stated[::2])
    is_valid = {_AXES.get(across), _AXES.get(down)} in ({"L", "F"}, {"A", "F"})
    return (across, down) if is_valid else ("", "")
