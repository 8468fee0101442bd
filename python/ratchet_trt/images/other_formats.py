"""What to say of a file in a format that is not read."""

from __future__ import annotations

import re
from typing import IO

from ..base import git_lfs

_UNPACK = "Unpack it, and give the images in it."
_EXPORT = "Give the original DICOM, or save it as PNG."
_SIGNATURES = (
    (rb"PK\x03\x04", "a zip archive", _UNPACK),
    (rb"\x1f\x8b", "a gzip archive", _UNPACK),
    (rb"BZh\d", "a bzip2 archive", _UNPACK),
    (rb"\xfd7zXZ", "an xz archive", _UNPACK),
    (rb"7z\xbc\xaf", "a 7z archive", _UNPACK),
    (rb"Rar!", "a RAR archive", _UNPACK),
    (rb".{257}ustar", "a tar archive", _UNPACK),
    (rb"RIFF....WEBP", "a WebP image", _EXPORT),
    (rb"GIF8[79]a", "a GIF image", _EXPORT),
    (rb"....ftypavi[fs]", "an AVIF image", _EXPORT),
    (rb"....ftyp(hei[cx]|mif1)", "a HEIC image", _EXPORT),
    (rb"....jP  |\xff\x4f\xff\x51", "a JPEG 2000 image outside DICOM", _EXPORT),
    (rb"....JXL |\xff\x0a", "a JPEG XL image", _EXPORT),
    (rb"P[1-6]\s+[\d#]", "a PGM or PPM image", _EXPORT),
    (rb".{344}n[+i]1\0", "a NIfTI volume", _EXPORT),
    (rb"NRRD000", "an NRRD volume", _EXPORT),
    (rb"ObjectType ?=", "a MetaImage volume", _EXPORT),
    (rb"%PDF-", "a PDF document", _EXPORT),
    (rb"\x93NUMPY", "a NumPy file", "Load it, and give the array."),
    (rb"(?i)\s*<(!doctype )?html", "a web page", "Download the image itself."),
    (git_lfs.POINTER.pattern, "a Git LFS pointer", "Run `git lfs pull` to fetch the image."),
)


def why_unknown(file: IO[bytes]) -> str:
    file.seek(0)
    head = file.read(512)
    for signature, name, advice in _SIGNATURES:
        if re.match(signature, head, re.DOTALL):
            return f"is {name}, which is not read. {advice}"
    return "is not an image, or its header is damaged. Expected DICOM, PNG, JPEG, TIFF or BMP."
