"""DICOM's greyscale pipeline (PS3.3 C.11): modality LUT, then VOI, then polarity."""

from __future__ import annotations

import contextlib
import copy
import importlib.util
import struct
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from pydicom.encaps import get_frame
from pydicom.multival import MultiValue
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi, pixel_array
from pydicom.pixels.utils import get_expected_length

from ..errors import ImageError
from .arrays import Pixels, check_size, from_array, full_scale, scaled, value_range
from .isolated import decode_in_helper

_START_OF_JPEG = b"\xff\xd8"
_FRAME_MARKERS = (0xC0, 0xC1, 0xC2, 0xC3, 0xF7)
_END_OF_JPEG = b"\xff\xd9"  # in JPEG, JPEG-LS and JPEG 2000 alike
_DECODERS = {
    **dict.fromkeys((uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit), "pillow"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "pyjpegls"),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, "pylibjpeg"),
    uid.RLELossless: "pydicom",
}


def read_dicom(file: IO[bytes]) -> Pixels:
    with _decoding():
        return from_dataset(pydicom.dcmread(file, force=True))


def from_dataset(dataset: Dataset) -> Pixels:
    with _decoding():
        stored = _stored_values(dataset)
        if dataset.PhotometricInterpretation == "PALETTE COLOR":
            return from_array(apply_color_lut(stored, dataset))
        if stored.ndim == 3:
            return from_array(stored)
        low, high = value_range(stored)
        if stored.itemsize > 2:
            return _displayed(stored, dataset)
        # An image has millions of pixels but few values, so transform each value once.
        table = _displayed(np.arange(int(low), int(high) + 1).astype(stored.dtype), dataset)
        table = np.roll(np.pad(table, (0, 2**16 - len(table))), int(low))  # negatives wrap round
        return np.asarray(table[stored])


@contextlib.contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except ImageError:
        raise
    except Exception as error:  # a parser or decoder that meets damage can raise anything
        cause = " ".join(str(error).split())
        raise ImageError(f"is cut off or damaged DICOM ({cause}). Copy it again.") from None


def _stored_values(dataset: Dataset) -> NDArray[Any]:
    if not any(key in dataset for key in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
        raise ImageError("is DICOM with no pixel data: it is cut off, or not an image.")
    check_size(dataset.Rows, dataset.Columns)
    if (frames := int(dataset.get("NumberOfFrames") or 1)) > 1:
        raise ImageError(f"has {frames} frames, but a radiograph has one.")

    if "TransferSyntaxUID" not in getattr(dataset, "file_meta", ()):
        _, little_endian = dataset.original_encoding
        dataset = copy.copy(dataset)
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = (
            uid.ExplicitVRBigEndian if little_endian is False else uid.ExplicitVRLittleEndian
        )
    syntax = dataset.file_meta.TransferSyntaxUID
    if not syntax.is_compressed:
        _check_layout(dataset)
    elif syntax != uid.RLELossless:
        _check_jpeg(get_frame(dataset.PixelData, 0, number_of_frames=1), dataset)
    if syntax in (uid.JPEGLossless, uid.JPEGLosslessSV1):
        stored = decode_in_helper(dataset)
    else:
        decoder = _decoder_for(syntax, dataset.get("BitsStored", 0))
        stored = pixel_array(dataset, decoding_plugin=decoder)
    if stored.shape[:2] != (dataset.Rows, dataset.Columns):
        raise ImageError("holds more frames than its header describes.")
    return stored


def _check_layout(dataset: Dataset) -> None:
    """pydicom would read these as a sheared or a scrambled picture."""
    if "PixelData" not in dataset:
        return
    # Writers pad by a few bytes. A wrong width is out by at least one for each row.
    if len(dataset.PixelData) - get_expected_length(dataset) >= max(dataset.Rows, 2):
        raise ImageError("holds more pixel data than its header describes.")
    if dataset.get("HighBit", 0) not in (None, *range(dataset.BitsStored)):
        raise ImageError(
            f"keeps {dataset.BitsStored} bits below bit {dataset.HighBit}, a layout that DICOM has "
            "retired. Export it again."
        )


def _check_jpeg(stream: bytes, dataset: Dataset) -> None:
    """Some decoders meet these faults with a wrong picture, and report nothing."""
    if _END_OF_JPEG not in stream[-16:]:
        raise ImageError("is cut off: its compressed pixel data has no end. Copy it again.")
    if not stream.startswith(_START_OF_JPEG):  # JPEG 2000, whose decoder checks for itself
        return
    at = len(_START_OF_JPEG)
    while stream[at] == 0xFF and stream[at + 1] not in (*_FRAME_MARKERS, 0xFF):
        at += 2 + int.from_bytes(stream[at + 2 : at + 4], "big")
    if stream[at + 1] in _FRAME_MARKERS:
        precision, *size = struct.unpack_from(">BHH", stream, at + 4)
        if precision < 2 or size != [dataset.Rows, dataset.Columns]:
            raise ImageError("is damaged: its compressed pixel data does not match its header.")


def _decoder_for(syntax: uid.UID, bits: int) -> str:
    """One decoder for each syntax, so that other installed packages cannot change a picture."""
    if syntax != uid.JPEGExtended12Bit or bits <= 8:
        return _DECODERS.get(syntax, "")
    if importlib.util.find_spec("libjpeg") is None:
        raise ImageError(
            "is 12-bit lossy JPEG, whose decoder is under the GPL and so not installed by default. "
            "Run: pip install pylibjpeg-libjpeg"
        )
    return "pylibjpeg"


def _displayed(stored: NDArray[Any], dataset: Dataset) -> Pixels:
    values = _modality_values(stored, dataset)
    centre, width = _first(dataset, "WindowCenter"), _first(dataset, "WindowWidth")
    if dataset.get("VOILUTSequence"):
        bits = dataset.VOILUTSequence[0].LUTDescriptor[2]
        looked_up = apply_voi(np.rint(values).astype(np.int64), dataset)
        shown = scaled(looked_up, 0, max(2**bits - 1, int(looked_up.max())))
    elif centre is not None and width is not None and width > 0:
        shown = _windowed(values, centre, width, dataset.get("VOILUTFunction"))
    elif values is stored and stored.dtype.kind != "f":
        shown = scaled(stored, *full_scale(*value_range(stored)))
    else:
        shown = scaled(values, *value_range(values))
    # A DX image states its polarity in both attributes, and is still inverted only once.
    inverse = dataset.get("PresentationLUTShape") == "INVERSE"
    return 1 - shown if inverse or dataset.PhotometricInterpretation == "MONOCHROME1" else shown


def _modality_values(stored: NDArray[Any], dataset: Dataset) -> NDArray[Any]:
    if dataset.get("ModalityLUTSequence"):
        return apply_modality_lut(stored, dataset)
    slope, intercept = (
        _first(dataset, "RescaleSlope") or 1,
        _first(dataset, "RescaleIntercept") or 0,
    )
    return stored if (slope, intercept) == (1, 0) else stored * float(slope) + intercept


def _windowed(values: NDArray[Any], centre: float, width: float, function: str | None) -> Pixels:
    offset = values.astype(np.float64) - centre
    if function == "SIGMOID":
        ramp = np.tanh(2 * offset / width) / 2
    elif function == "LINEAR_EXACT" or width <= 1:
        ramp = offset / width
    else:
        ramp = (offset + 0.5) / (width - 1)
    return np.asarray(np.clip(ramp + 0.5, 0, 1), np.float32)


def _first(dataset: Dataset, keyword: str) -> float | None:
    value = dataset.get(keyword)
    if isinstance(value, MultiValue):
        value = value[0] if value else None
    return None if value in (None, "") else float(value)
