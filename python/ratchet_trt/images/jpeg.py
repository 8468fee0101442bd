"""8-bit JPEG. Where a scan ends early, libjpeg only warns, and Pillow drops the warning."""

from __future__ import annotations

import io
import re
from typing import Any

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image

from ..errors import ImageError

# Its other warnings, such as of stray bytes between segments, leave the picture whole.
LOST_PIXELS = re.compile(r"premature end|bad \w+ code|instead of RST", re.IGNORECASE)
ENDS_EARLY = "is cut off or damaged: its compressed pixel data ends before the picture does."
_FILLER = 128  # the grey of blocks that never arrived


def decode_jpeg(stream: bytes) -> NDArray[Any]:
    """Grey or RGB, as it is stored: the EXIF orientation is not applied."""
    with Image.open(io.BytesIO(stream), formats=["JPEG"]) as picture:
        mode = "L" if picture.mode == "L" else "RGB"
        try:
            samples = simplejpeg.decode_jpeg(stream, "GRAY" if mode == "L" else "RGB", strict=True)
        except ValueError as error:
            if LOST_PIXELS.search(str(error)):
                raise ImageError(ENDS_EARLY) from None
            # Only the first warning is told, so look for what a later one would have said.
            samples = np.asarray(picture.convert(mode))
            if (samples[-2:, -16:] == _FILLER).all():
                raise ImageError(ENDS_EARLY) from None
    return np.asarray(samples).reshape(samples.shape[:2] if mode == "L" else samples.shape)
