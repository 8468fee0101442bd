"""One picture in every container that is read."""

import io
import struct
import zlib

import numpy as np
import pydicom
import tifffile
import torch
from PIL import Image
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate, get_frame

from .images import dicom, dicom_bytes, encoded, phantom

GREY = phantom()
TWELVE_BIT = np.rint(GREY * (4095 / 255)).astype(np.uint16)
SIGNED = TWELVE_BIT.astype(np.int16) - 2048
OPAQUE = np.full_like(TWELVE_BIT, 65535)
RAMP = np.linspace(0, 1, 4096)


def shuffled_palette():
    picture = Image.fromarray(255 - GREY, "P")
    picture.putpalette([level for level in range(255, -1, -1) for _ in "rgb"])
    return encoded(picture)


def rotated_by_exif(format):
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(np.rot90(GREY), format, exif=exif)


def white_is_zero(tiff):
    entry = struct.pack("<HHI", 262, 3, 1)
    return tiff.replace(entry + b"\1", entry + b"\0")


def deep_png(*channels):
    """Pillow cannot write 16 bits with colour or alpha."""

    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    rows = np.dstack(channels).astype(">u2")
    colour_type = {2: 4, 3: 2, 4: 6}[len(channels)]
    header = b"IHDR" + struct.pack(">IIBBBBB", *GREY.shape[::-1], 16, colour_type, 0, 0, 0)
    data = b"IDAT" + zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(data) + chunk(b"IEND")


def tiff(*pages, **options):
    """Pages after the first are thumbnails."""
    file = io.BytesIO()
    with tifffile.TiffWriter(file, byteorder=options.pop("byteorder", "<")) as writer:
        for index, page in enumerate(pages):
            writer.write(page, subfiletype=min(index, 1), **options)
    return file.getvalue()


def compressed(syntax, values=TWELVE_BIT, stated=None, **attributes):
    dataset = dicom(values, bits=12)
    dataset.compress(syntax)
    dataset.update(attributes)
    dataset.file_meta.TransferSyntaxUID = stated or syntax
    return dicom_bytes(dataset)


def in_fragments():
    dataset = pydicom.dcmread(io.BytesIO(compressed(uid.JPEGLSLossless)))
    dataset.PixelData = encapsulate([get_frame(dataset.PixelData, 0) + bytes(64)], 3, False)
    return dicom_bytes(dataset)


def in_syntax(syntax, values=TWELVE_BIT, **attributes):
    order = "<" if syntax.is_little_endian else ">"
    dataset = dicom(values, bits=12)
    dataset.update(
        {"PixelData": values.astype(order + values.dtype.str[1:]).tobytes(), **attributes}
    )
    dataset.file_meta.TransferSyntaxUID = syntax
    return dicom_bytes(dataset)


def twelve_bits(words=TWELVE_BIT, signed=False, **attributes):
    """The words go into the file as they are, whatever the header says."""
    dataset = dicom(TWELVE_BIT, bits=12, PixelData=words.tobytes(), PixelRepresentation=int(signed))
    dataset.update(attributes)
    return dicom_bytes(dataset)


def without(*keywords):
    dataset = dicom(TWELVE_BIT, bits=12)
    for keyword in keywords:
        del dataset[keyword]
    return dicom_bytes(dataset)


def holding_jpeg(stream, syntax=uid.JPEGBaseline8Bit):
    dataset = dicom(GREY, PixelData=encapsulate([stream]))
    dataset.file_meta.TransferSyntaxUID = syntax
    return dicom_bytes(dataset)


def without_preamble():
    dataset, file = dicom(TWELVE_BIT, bits=12), io.BytesIO()
    del dataset.file_meta
    dataset.save_as(file, implicit_vr=True)
    return file.getvalue()


def lookup_table(values, first=0, bits=16, dtype="<u2"):
    item = Dataset()
    item.add_new("LUTDescriptor", "US", [len(values) % 2**16, first % 2**16, bits])
    item.add_new("LUTData", "OW", np.rint(values).astype(dtype).tobytes())
    return [item]


SAME_PICTURE = {
    "png": lambda: encoded(GREY),
    "stream": lambda: io.BytesIO(encoded(GREY)),
    "16-bit png": lambda: encoded(GREY.astype(np.uint16) * 257),
    "12 bits in 16": lambda: encoded(TWELVE_BIT),
    "rgba": lambda: encoded(Image.fromarray(GREY).convert("RGBA")),
    "cmyk tiff": lambda: encoded(Image.fromarray(GREY).convert("CMYK"), "TIFF"),
    "float tiff": lambda: encoded(GREY.astype(np.float32) * 3, "TIFF"),
    "white is zero": lambda: white_is_zero(encoded(~(GREY.astype(np.uint16) * 257), "TIFF")),
    "bmp": lambda: encoded(GREY, "BMP"),
    "12 bits with alpha": lambda: deep_png(TWELVE_BIT, OPAQUE),
    "12-bit colour": lambda: deep_png(*[TWELVE_BIT] * 3),
    "opened 12-bit rgba": lambda: Image.open(io.BytesIO(deep_png(*[TWELVE_BIT] * 3, OPAQUE))),
    "premultiplied": lambda: Image.fromarray(GREY).convert("LA").convert("La"),
    "lzw tiff": lambda: encoded(TWELVE_BIT, "TIFF", compression="tiff_lzw"),
    "tiff with thumbnail": lambda: tiff(GREY, GREY[::9, ::9]),
    "double tiff": lambda: tiff(GREY / 255),
    "signed 8-bit tiff": lambda: tiff((GREY.astype(int) - 128).astype(np.int8)),
    "big-endian signed tiff": lambda: tiff(SIGNED, byteorder=">", compression="zlib"),
    "big-endian negative": lambda: tiff(4095 - TWELVE_BIT, byteorder=">", photometric="miniswhite"),
    "deep colour tiff": lambda: tiff(np.dstack([TWELVE_BIT] * 3), photometric="rgb"),
    "planar tiff": lambda: tiff(np.stack([TWELVE_BIT] * 3), photometric="rgb", planarconfig=2),
    "palette": shuffled_palette,
    "rotated png": lambda: rotated_by_exif("PNG"),
    "rotated tiff": lambda: rotated_by_exif("TIFF"),
    "pil": lambda: Image.fromarray(GREY),
    "int64": lambda: GREY.astype(np.int64),
    "signed": lambda: GREY.astype(np.int16) - 100,
    "big-endian": lambda: TWELVE_BIT.astype(">u2"),
    "fortran floats": lambda: np.asfortranarray(GREY / 255),
    "channels last": lambda: np.stack([GREY] * 3, axis=2),
    "tensor": lambda: torch.tensor(GREY / 255).expand(1, 3, -1, -1),
    "dataset": lambda: dicom(GREY),
    "no preamble": without_preamble,
    "rle": lambda: compressed(uid.RLELossless),
    "jpeg-ls": lambda: compressed(uid.JPEGLSLossless),
    "jpeg 2000": lambda: compressed(uid.JPEG2000Lossless),
    "implicit": lambda: in_syntax(uid.ImplicitVRLittleEndian),
    "deflated": lambda: in_syntax(uid.DeflatedExplicitVRLittleEndian),
    "big-endian dicom": lambda: in_syntax(uid.ExplicitVRBigEndian, SIGNED),
    "signed rle": lambda: compressed(uid.RLELossless, SIGNED),
    "signed jpeg-ls": lambda: compressed(uid.JPEGLSLossless, SIGNED),
    "signed jpeg 2000": lambda: compressed(uid.JPEG2000Lossless, SIGNED),
    "wrong syntax": lambda: compressed(uid.JPEGLSLossless, stated=uid.JPEGBaseline8Bit),
    "padded fragments": in_fragments,
    "32-bit dicom": lambda: twelve_bits(TWELVE_BIT.astype("<u4"), BitsAllocated=32),
    "overlay in high bits": lambda: twelve_bits(TWELVE_BIT | 0x4000),
    "sign not extended": lambda: twelve_bits(SIGNED & 0xFFF, signed=True),
    "high bits": lambda: twelve_bits(TWELVE_BIT << 4, HighBit=15),
    "signed high bits": lambda: twelve_bits(SIGNED << 4, signed=True, HighBit=15),
    "wrong high bit": lambda: twelve_bits(HighBit=15),
    "zeros after the pixels": lambda: twelve_bits(PixelData=TWELVE_BIT.tobytes() + bytes(512)),
    "no samples or sign": lambda: without("SamplesPerPixel", "PixelRepresentation"),
    "no depth or polarity": lambda: without("BitsStored", "HighBit", "PhotometricInterpretation"),
    "zero frames": lambda: twelve_bits(NumberOfFrames=0),
    "lower case": lambda: dicom_bytes(dicom(255 - GREY, "MONOCHROME1")).replace(b"MONO", b"mono"),
    "decimal comma": lambda: twelve_bits(
        TWELVE_BIT + 900, BitsStored=16, WindowCenter="2948.0", WindowWidth=4096
    ).replace(b"2948.0", b"2948,0"),
    "placeholder window": lambda: twelve_bits(WindowCenter=0, WindowWidth=1),
    "window beside the data": lambda: twelve_bits(WindowCenter=-600, WindowWidth=400),
    "negative slope": lambda: twelve_bits(4095 - TWELVE_BIT, RescaleSlope=-1, RescaleIntercept=9),
    "overstated table depth": lambda: twelve_bits(VOILUTSequence=lookup_table(RAMP * 4095)),
    "long 8-bit table": lambda: twelve_bits(VOILUTSequence=lookup_table(RAMP * 255, bits=8)),
    "packed table": lambda: twelve_bits(VOILUTSequence=lookup_table(RAMP * 255, 0, 8, "u1")),
    "full table": lambda: dicom(GREY * np.uint16(257), VOILUTSequence=lookup_table(range(2**16))),
    "table after rescale": lambda: twelve_bits(
        RescaleSlope=1, RescaleIntercept=-1024, VOILUTSequence=lookup_table(RAMP * 65535, -1024)
    ),
    "big-endian table": lambda: in_syntax(
        uid.ExplicitVRBigEndian, VOILUTSequence=lookup_table(RAMP * 65535, dtype=">u2")
    ),
    "12-bit modality table": lambda: twelve_bits(
        4095 - TWELVE_BIT,
        ModalityLUTSequence=lookup_table(RAMP[::-1] * 4095, bits=12),
        WindowCenter=2048,
        WindowWidth=4096,
    ),
    "presentation table": lambda: dicom(
        255 - GREY, "MONOCHROME1", PresentationLUTSequence=lookup_table(RAMP[::-1] * 65535)
    ),
    "inverse shape": lambda: dicom(255 - GREY, PresentationLUTShape="INVERSE"),
    "monochrome1": lambda: dicom(4095 - TWELVE_BIT, "MONOCHROME1", 12),
    "dark monochrome1": lambda: dicom(255 - GREY, "MONOCHROME1"),
    "inverted once": lambda: dicom(255 - GREY, "MONOCHROME1", PresentationLUTShape="INVERSE"),
    "rgb dicom": lambda: dicom(np.stack([GREY] * 3, axis=2), "RGB"),
    "empty window": lambda: dicom_bytes(dicom(GREY, WindowCenter="", WindowWidth="")),
    "window after rescale": lambda: dicom(
        GREY.astype(np.int16) - 200,
        RescaleSlope=2,
        RescaleIntercept=400,
        WindowCenter=[255.5, 9],
        WindowWidth=[511, 9],
    ),
    "voi table": lambda: dicom(255 - GREY, VOILUTSequence=lookup_table(np.linspace(65535, 0, 256))),
    "modality table": lambda: dicom(
        GREY.astype(np.uint16) + 9, ModalityLUTSequence=lookup_table(np.arange(256) * 7, first=9)
    ),
}
