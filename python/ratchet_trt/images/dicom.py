"""From a DICOM file or dataset to a view."""

from __future__ import annotations

import contextlib
import zlib
from collections.abc import Iterator
from typing import IO

import pydicom
from pydicom import Dataset
from pydicom.pixels import apply_color_lut
from pydicom.uid import UID

from ..errors import ImageError
from . import header
from .arrays import check_frames, check_size, from_array
from .greyscale import displayed
from .pixel_data import PIXEL_KEYWORDS, decode, photometric
from .tagged import TaggedPixels


def read_dicom(file: IO[bytes]) -> TaggedPixels:
    with _decoding():
        _check_is_radiograph(header.read_header(file))
        file.seek(0)
        if header.is_deflated(file):
            _check_inflated_size(file)
        file.seek(0)
        return from_dataset(pydicom.dcmread(file, force=True))


def _check_inflated_size(file: IO[bytes]) -> None:
    """pydicom inflates it all at once, and a file can grow a thousandfold."""
    inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
    while not inflater.eof and (piece := file.read(4096)):
        if (size := size + len(inflater.decompress(piece))) > 10**9:
            raise ImageError("is too large: it inflates to more than 1 GB.")


def from_dataset(dataset: Dataset) -> TaggedPixels:
    with _decoding():
        if not any(keyword in dataset for keyword in PIXEL_KEYWORDS):
            raise _not_an_image(dataset)
        _check_is_radiograph(dataset)
        words = decode(dataset)
        if photometric(dataset) == "PALETTE COLOR":
            pixels = from_array(apply_color_lut(words, dataset))
        else:
            pixels = from_array(words) if words.ndim == 3 else displayed(words, dataset)
        return TaggedPixels(
            pixels,
            modality=header.text(dataset, "Modality"),
            body_part=header.body_part(dataset),
            view_position=header.view_position(dataset),
        )


def _check_is_radiograph(dataset: Dataset) -> None:
    if dataset.get("Rows") is None or dataset.get("Columns") is None:
        raise _not_an_image(dataset)
    if header.written(dataset, "Manufacturer") == header.MANUFACTURER:
        raise ImageError("is a heat map that ratchet_trt wrote. Give the radiograph itself.")
    check_size(dataset.Rows, dataset.Columns)
    check_frames(int(header.number(dataset, "NumberOfFrames") or 1))


def _not_an_image(dataset: Dataset) -> ImageError:
    meta = getattr(dataset, "file_meta", Dataset())
    kind = UID(
        header.text(dataset, "SOPClassUID") or header.text(meta, "MediaStorageSOPClassUID"),
        validation_mode=pydicom.config.IGNORE,
    )
    if kind.keyword and "Image" not in kind.keyword:
        return ImageError(f"is not an image, but DICOM of the class {kind.name}.")
    return ImageError("is DICOM with no pixel data: it is cut off, or not an image.")


@contextlib.contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except ImageError:
        raise
    except Exception as error:  # a parser or decoder that meets damage can raise anything
        cause = " ".join(str(error).split())
        raise ImageError(f"is cut off or damaged DICOM ({cause}). Copy it again.") from None
