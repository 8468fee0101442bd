"""PNG, JPEG, TIFF and BMP, through Pillow."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import IO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from ..errors import ImageError
from .arrays import Pixels, check_size, from_array, scaled, value_range

_FORMATS = ("PNG", "JPEG", "BMP", "TIFF")
_PLAIN_MODES = ("L", "LA", "RGB", "RGBA", "I", "F")


def read_picture(file: IO[bytes]) -> Pixels:
    with _decoding(), Image.open(file, formats=_FORMATS) as picture:
        return from_picture(picture)


def from_picture(picture: Image.Image) -> Pixels:
    check_size(picture.height, picture.width)
    with _decoding():
        frames = getattr(picture, "n_frames", 1)
        if frames > 1 and picture.format != "MPO":  # a camera's JPEG, with a preview after it
            raise ImageError(f"has {frames} frames, but a radiograph has one.")
        upright = ImageOps.exif_transpose(picture)
        if upright.mode not in _PLAIN_MODES and not upright.mode.startswith("I;16"):
            upright = upright.convert("RGBA")
        values = np.asarray(upright)
    if upright.mode == "F":
        low, high = value_range(values)
        if low < 0 or high > 1:  # a file's author cannot be asked, so do as a viewer does
            return scaled(values, low, high)
    return from_array(values)


@contextlib.contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except ImageError:
        raise
    except UnidentifiedImageError:
        raise ImageError(
            "is not an image, or its header is damaged. Expected DICOM, PNG, JPEG, TIFF or BMP."
        ) from None
    except Image.DecompressionBombError:
        raise ImageError("is too large: above the limit of 100 megapixels.") from None
    except Exception as error:  # a decoder that meets damage can raise anything
        raise ImageError(f"is cut off or damaged ({error}). Copy it again.") from None
