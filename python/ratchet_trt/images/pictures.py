"""PNG, JPEG, TIFF and BMP, through Pillow."""

from __future__ import annotations

import contextlib
import io
import sys
from collections.abc import Iterator
from typing import IO, Any, cast

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from ..errors import ImageError
from .arrays import CUT_OFF, NO_MEMORY, Pixels, check_frames, check_size, from_samples, turned
from .extent import Extent
from .jpeg import decode_jpeg
from .other_formats import why_unknown

_FORMATS = ("PNG", "JPEG", "BMP", "TIFF")
_JPEGS = ("JPEG", "MPO")  # the latter is a camera's, with a preview after it
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_END_OF_JPEG = b"\xff\xd9"
_EIGHT_BIT_MODES = ("L", "LA", "RGB", "RGBA")
_PREMULTIPLIED_MODES = {"La": "LA", "RGBa": "RGBA"}
_PHOTOMETRIC, _ORIENTATION, _SAMPLE_FORMAT = 262, 274, 339  # TIFF tags
# Pillow keeps the upper byte of 16-bit colour. With these raw modes it keeps the lower one.
_LOWER_BYTE = {
    f"{bands};16{order}": f"{bands};16{other}"
    for bands in ("RGB", "RGBA", "RGBX")
    for order, other in ("BL", "LB", ("N", "B" if sys.byteorder == "little" else "L"))
} | {"LA;16B": "ARGB"}


def read_picture(file: IO[bytes]) -> Pixels:
    with _decoding():
        if file.read(4) in _TIFF_SIGNATURES:
            from .tiff import read_deep_tiff

            if (pixels := read_deep_tiff(file)) is not None:
                return pixels
        with _opened(file) as picture:
            _check_whole(picture, file)
            if picture.format in _JPEGS:
                file.seek(0)
                orientation = picture.getexif().get(_ORIENTATION, 1)
                return from_samples(turned(decode_jpeg(file.read()), orientation))
        with Image.open(file, formats=_FORMATS) as picture:
            raw_mode = _raw_mode(picture)
            samples = _samples(picture)
        if raw_mode in _LOWER_BYTE:
            samples = samples.astype(np.uint16) << 8 | _lower_bytes(file, raw_mode)
        return _pixels(samples, picture)


def picture_extent(file: IO[bytes]) -> Extent:
    with _decoding():
        size = file.seek(0, io.SEEK_END)
        file.seek(0)
        if file.read(4) in _TIFF_SIGNATURES:
            from .tiff import tiff_extent

            return tiff_extent(file, size)
        with _opened(file) as picture:
            bands = 1 if picture.mode == "L" or _is_deep(picture) else 4
            depth = bands * (2 if "16" in _raw_mode(picture) else 1)
            return Extent(picture.height * picture.width, depth, size)


def _opened(file: IO[bytes]) -> ImageFile.ImageFile:
    try:
        picture = Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError:
        raise ImageError(why_unknown(file)) from None
    check_size(picture.height, picture.width)
    return picture


def from_picture(picture: Image.Image) -> Pixels:
    check_size(picture.height, picture.width)
    with _decoding():
        # Until Pillow has decoded a file, there is time to do that with more care.
        is_drafted = bool(getattr(picture, "decoderconfig", ()))  # to a smaller size
        if _raw_mode(picture) and picture.format in ("PNG", "TIFF", *_JPEGS) and not is_drafted:
            file = getattr(picture, "fp", None)
            if file is None:
                raise ImageError("was closed before its pixels were read. Give its path instead.")
            file.seek(0)
            return read_picture(io.BytesIO(file.read()))
        if picture.format not in _JPEGS:
            check_frames(getattr(picture, "n_frames", 1))
        return _pixels(_samples(picture), picture)


def _check_whole(picture: ImageFile.ImageFile, file: IO[bytes]) -> None:
    """Decoding skips checksums, takes trailing zeros for JPEG, and may be set to fill in a cut."""
    is_cut_off = False
    if picture.format == "PNG":
        check_frames(getattr(picture, "n_frames", 1))
        picture.verify()
    elif picture.format == "JPEG":
        is_cut_off = _END_OF_JPEG not in file.read()  # from the end of the header
    elif picture.format == "BMP" and picture.tile[0].codec_name == "raw":
        stride = cast("tuple[str, int, int]", picture.tile[0].args)[1]
        missing = picture.tile[0].offset + stride * picture.height - file.seek(0, io.SEEK_END)
        is_cut_off = missing > 3  # the last row may lack its padding
    if is_cut_off:
        raise ImageError(CUT_OFF)


def _raw_mode(picture: Image.Image) -> str:
    """How the file lays out its samples, or "" once they are decoded."""
    tiles = getattr(picture, "tile", None)
    arguments = tiles[0][3] if tiles else ""
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def _samples(picture: Image.Image) -> NDArray[Any]:
    upright = ImageOps.exif_transpose(picture)
    if upright.mode in _EIGHT_BIT_MODES or _is_deep(upright):
        return np.asarray(upright)
    return np.asarray(upright.convert(_PREMULTIPLIED_MODES.get(upright.mode, "RGBA")))


def _lower_bytes(file: IO[bytes], raw_mode: str) -> NDArray[Any]:
    lower = _LOWER_BYTE[raw_mode]
    with Image.open(file, formats=_FORMATS) as picture:
        picture.tile = [
            tile._replace(args=(lower, *tile.args[1:]) if isinstance(tile.args, tuple) else lower)
            for tile in picture.tile
        ]
        samples = _samples(picture)
    return samples[..., :1] if raw_mode.startswith("LA") else samples


def _pixels(samples: NDArray[Any], picture: Image.Image) -> Pixels:
    """Pillow reads a TIFF's 32-bit integers as signed, and applies WhiteIsZero only to 8 bits."""
    tiff_tags = getattr(picture, "tag_v2", {})
    if picture.mode == "I" and tiff_tags and tiff_tags.get(_SAMPLE_FORMAT, (1,))[0] == 1:
        samples = samples.view(np.uint32)
    pixels = from_samples(samples)
    return 1 - pixels if _is_deep(picture) and tiff_tags.get(_PHOTOMETRIC) == 0 else pixels


def _is_deep(picture: Image.Image) -> bool:
    return picture.mode in ("I", "F") or picture.mode.startswith("I;16")


@contextlib.contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except ImageError:
        raise
    except MemoryError:
        raise ImageError(NO_MEMORY) from None
    except Image.DecompressionBombError:
        raise ImageError("is too large: above the limit of 100 megapixels.") from None
    except Exception as error:  # a decoder that meets damage can raise anything
        raise ImageError(f"is cut off or damaged ({error}). Copy it again.") from None
