"""TIFF with deep or signed samples, many kinds of which Pillow refuses or scrambles."""

from __future__ import annotations

from typing import IO

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG, PREDICTOR, TiffFile, TiffPage

from ..errors import ImageError
from .arrays import CUT_OFF, Pixels, check_frames, check_size, from_samples, turned
from .extent import Extent

_GREY = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK)
_BUILT_IN = (COMPRESSION.NONE, COMPRESSION.ADOBE_DEFLATE, COMPRESSION.DEFLATE, COMPRESSION.PACKBITS)


def read_deep_tiff(file: IO[bytes]) -> Pixels | None:
    """Checks any TIFF. Returns None for one that Pillow should read."""
    with TiffFile(file, name="", offset=0) as tiff:
        page = tiff.pages.first
        check_size(page.imagelength, page.imagewidth)
        others = sum(not other.aspage().is_reduced for other in tiff.pages[1:])  # not thumbnails
        check_frames(page.imagedepth + others)
        if page.photometric in _GREY and page.samplesperpixel > 2:  # more than grey and alpha
            check_frames(page.samplesperpixel)
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))
        if max(ends) > tiff.filehandle.size:
            raise ImageError(CUT_OFF)
        if _suits_pillow(page):
            return None
        samples = page.asarray(squeeze=False, maxworkers=1)
    planes = np.moveaxis(samples[:, 0, ..., 0], 0, 2) if len(samples) > 1 else samples[0, 0]
    pixels = from_samples(turned(planes, page.tags.valueof("Orientation", 1)))
    return 1 - pixels if page.photometric == PHOTOMETRIC.MINISWHITE else pixels


def tiff_extent(file: IO[bytes], size: int) -> Extent:
    with TiffFile(file, name="", offset=0) as tiff:
        page = tiff.pages.first
        check_size(page.imagelength, page.imagewidth)
        bands = page.samplesperpixel if page.photometric in _GREY else 4
        return Extent(
            page.imagelength * page.imagewidth, bands * np.dtype(page.dtype).itemsize, size
        )


def _suits_pillow(page: TiffPage) -> bool:
    kind = np.dtype(page.dtype).name
    if kind in ("bool", "uint8") or page.photometric not in (*_GREY, PHOTOMETRIC.RGB):
        return True
    is_plain = page.predictor != PREDICTOR.FLOATINGPOINT and page.bitspersample % 8 == 0
    if is_plain and page.compression in _BUILT_IN:
        return False
    if page.samplesperpixel == 1 and page.parent.byteorder == "<":
        pillow_is_right = kind in ("uint16", "int16", "uint32", "int32", "float32")
    else:
        pillow_is_right = kind == "uint16" and page.planarconfig == PLANARCONFIG.CONTIG
    if not pillow_is_right:
        raise ImageError(
            f"is TIFF of {kind} in an encoding that cannot be read. Save it without compression."
        )
    return True
