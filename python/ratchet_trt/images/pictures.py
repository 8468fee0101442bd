"""PNG, JPEG, TIFF and BMP, through Pillow."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from ..errors import ImageError
from .arrays import Pixels, check_size, from_array, scaled, value_range

_FORMATS = ("PNG", "JPEG", "BMP", "TIFF")
_EIGHT_BIT_MODES = ("L", "LA", "RGB", "RGBA")
_PHOTOMETRIC, _SAMPLE_FORMAT = 262, 339  # TIFF tags


def read_picture(file: IO[bytes]) -> Pixels:
    with _decoding():
        with Image.open(file, formats=_FORMATS) as picture:
            check_size(picture.height, picture.width)
            picture.verify()  # decoding skips PNG's checksums
        with Image.open(file, formats=_FORMATS) as picture:
            return from_picture(picture)


def from_picture(picture: Image.Image) -> Pixels:
    check_size(picture.height, picture.width)
    tiff_tags = getattr(picture, "tag_v2", {})
    with _decoding():
        frames = getattr(picture, "n_frames", 1)
        if frames > 1 and picture.format != "MPO":  # a camera's JPEG, with a preview after it
            raise ImageError(f"has {frames} frames, but a radiograph has one.")
        undecoded = getattr(picture, "tile", ())
        if undecoded and tiff_tags and (name := getattr(picture, "filename", None)):
            # Pillow maps a named TIFF into memory, and then gets a rotated one's shape wrong.
            return read_picture(io.BytesIO(Path(name).read_bytes()))
        is_cut_to_8_bits = picture.mode in _EIGHT_BIT_MODES and ";16" in str(undecoded)
        upright = ImageOps.exif_transpose(picture)
        is_deep = upright.mode in ("I", "F") or upright.mode.startswith("I;16")
        values = np.asarray(
            upright if is_deep or upright.mode in _EIGHT_BIT_MODES else upright.convert("RGBA")
        )
    if is_cut_to_8_bits and np.atleast_3d(values)[..., :3].max() < 64:
        raise ImageError(
            "has 16-bit colour or alpha, of which only the upper 8 bits can be read, and those "
            "are nearly black. Save it as 16-bit grey."
        )
    if upright.mode == "I" and tiff_tags and tiff_tags.get(_SAMPLE_FORMAT, (1,))[0] == 1:
        values = values.view(np.uint32)
    low, high = value_range(values)
    # A float file's author cannot be asked about its range, so do as a viewer does.
    stretch = upright.mode == "F" and (low < 0 or high > 1)
    pixels = scaled(values, low, high) if stretch else from_array(values)
    # Pillow applies WhiteIsZero only to 8-bit images.
    return 1 - pixels if is_deep and tiff_tags.get(_PHOTOMETRIC) == 0 else pixels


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
