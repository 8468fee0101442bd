"""Lossless and 12-bit JPEG, through GDCM, which crashes on some damaged streams."""

from __future__ import annotations

import os
from typing import Any

from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.pixels import pixel_array

from ..errors import ImageError
from .isolated import run_isolated
from .jpeg import ENDS_EARLY, LOST_PIXELS


def decode_deep_jpeg(image: Dataset) -> NDArray[Any]:
    # pydicom keeps the lossy syntax from GDCM, which tells the two apart by the stream.
    image.file_meta.TransferSyntaxUID = uid.JPEGLossless
    return run_isolated(_decode, image, image.Rows * image.Columns)


def _decode(image: Dataset) -> NDArray[Any]:
    """GDCM fills in what a stream lacks, and says so only on standard error."""
    with os.fdopen(os.memfd_create("warnings"), "r+", errors="replace") as printed:
        os.dup2(printed.fileno(), 2)
        try:
            words = pixel_array(image, decoding_plugin="gdcm", raw=True, correct_unused_bits=False)
        except (ValueError, RuntimeError) as error:
            raise ImageError(f"is damaged ({' '.join(str(error).split())}).") from None
        printed.seek(0)
        if LOST_PIXELS.search(printed.read()):
            raise ImageError(ENDS_EARLY)
    return words
