import gzip
import io
import struct
import zlib

import numpy as np
import pydicom
import pytest
import torch
from numpy.testing import assert_allclose
from PIL import Image
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate

from ratchet_trt import ImageError, read_image
from support.images import dicom, dicom_bytes, encoded, phantom

GREY = phantom()
TWELVE_BIT = np.rint(GREY * (4095 / 255)).astype(np.uint16)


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


def deep_grey_alpha_png(values):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    rows = np.stack([values, np.full_like(values, 65535)], axis=2).astype(">u2")
    header = b"IHDR" + struct.pack(">IIBBBBB", *values.shape[::-1], 16, 4, 0, 0, 0)
    data = b"IDAT" + zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(data) + chunk(b"IEND")


def compressed(syntax):
    dataset = dicom(TWELVE_BIT, bits=12)
    dataset.compress(syntax)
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


def lookup_table(values, first=0):
    item = Dataset()
    item.add_new("LUTDescriptor", "US", [len(values), first, 16])
    item.add_new("LUTData", "OW", np.rint(values).astype("<u2").tobytes())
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
    "16-bit alpha": lambda: deep_grey_alpha_png(GREY.astype(np.uint16) * 257),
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


@pytest.mark.parametrize("form", SAME_PICTURE)
def test_every_container_gives_the_same_picture(form):
    pixels = read_image(SAME_PICTURE[form]())
    assert pixels.dtype == np.float32
    assert_allclose(pixels, GREY / 255, atol=2e-4)


@pytest.mark.parametrize("syntax", [None, uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit])
def test_lossy_jpeg(syntax):
    stream = encoded(GREY, "JPEG", quality=95)
    assert_allclose(
        read_image(holding_jpeg(stream, syntax) if syntax else stream), GREY / 255, atol=0.03
    )


def test_a_rotated_tiff_that_pillow_opened_by_name(tmp_path):
    (tmp_path / "chest.tif").write_bytes(rotated_by_exif("TIFF"))
    with Image.open(tmp_path / "chest.tif") as picture:
        assert_allclose(read_image(picture), GREY / 255, atol=1e-6)


def test_colours_mix_as_in_the_authors_program():
    colours = np.uint8([[[255, 0, 0], [0, 255, 0], [0, 0, 255], [9, 9, 9], [255, 255, 255]]] * 5)
    assert_allclose(read_image(colours)[0] * 255, [76, 149, 29, 9, 255], atol=1e-4)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        ("LINEAR", [0, 0, 50 / 99, 1, 1]),
        ("LINEAR_EXACT", [0, 0, 0.5, 1, 1]),
        ("SIGMOID", 1 / (1 + np.exp([4, 2, 0, -2, -4]))),
    ],
)
def test_window_functions(function, expected):
    values = np.uint16([[0, 50, 100, 150, 200]])
    dataset = dicom(values, WindowCenter=100, WindowWidth=100, VOILUTFunction=function)
    assert_allclose(read_image(dataset)[0], expected, atol=1e-6)


def png_that_claims(columns, rows):
    data = encoded(GREY)
    header = b"IHDR" + struct.pack(">II", columns, rows) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


BAD_FILES = {
    "empty": (lambda: b"", "is empty"),
    "text": (lambda: b"This is no radiograph.", "is not an image"),
    "blank": (lambda: encoded(np.full((9, 9), 7, np.uint8)), "is blank"),
    "cut png": (lambda: encoded(GREY)[:900], "cut off"),
    "zeroed png": (lambda: encoded(GREY)[:900] + bytes(9000), "damaged"),
    "12 bits with alpha": (lambda: deep_grey_alpha_png(TWELVE_BIT), "nearly black"),
    "wrong width": (lambda: dicom_bytes(dicom(GREY, Columns=69)), "more pixel data"),
    "high bits": (lambda: dicom_bytes(dicom(TWELVE_BIT, bits=12, HighBit=15)), "retired"),
    "cut jpeg": (lambda: encoded(GREY, "JPEG")[:700], "cut off"),
    "cut dicom": (lambda: dicom_bytes(dicom(GREY))[:-900], "cut off"),
    "cut jpeg 2000": (lambda: compressed(uid.JPEG2000Lossless)[:-900], "cut off"),
    "cut jpeg in dicom": (lambda: holding_jpeg(encoded(GREY, "JPEG")[:700]), "cut off"),
    "large png": (lambda: png_that_claims(11_000, 10_000), "too large"),
    "huge png": (lambda: png_that_claims(60_000, 60_000), "too large"),
    "huge dicom": (lambda: dicom_bytes(dicom(GREY, Rows=60_000, Columns=60_000)), "too large"),
    "frames": (lambda: dicom_bytes(dicom(np.stack([GREY, GREY]))), "has 2 frames"),
    "hidden frames": (lambda: dicom_bytes(dicom(GREY, Rows=30)), "more pixel data"),
    "pages": (
        lambda: encoded(GREY, "TIFF", save_all=True, append_images=[Image.fromarray(GREY)]),
        "has 2 frames",
    ),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", BAD_FILES)
def test_a_bad_file_is_named_with_its_cause(kind, tmp_path):
    make, cause = BAD_FILES[kind]
    (tmp_path / "chest.png").write_bytes(make())
    with pytest.raises(ImageError, match=rf"chest\.png: .*{cause}") as raised:
        read_image(tmp_path / "chest.png")
    assert "Private" not in str(raised.value)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("no/such/file.png", "No such file"),
        (".", "is a folder"),
        (gzip.GzipFile(fileobj=io.BytesIO(gzip.compress(b"cut")[:-9])), "cannot be read"),
        (None, "not an image"),
        (GREY * 1.0, "ambiguous"),
        (np.full((9, 9), np.nan), "NaN"),
        (np.zeros((0, 9)), "is empty"),
        (np.zeros((9, 9, 9)), "has shape"),
        (np.eye(9, dtype=complex), "complex"),
        (Dataset(), "no pixel data"),
    ],
)
def test_other_bad_sources(source, cause):
    with pytest.raises(ImageError, match=cause):
        read_image(source)


def test_one_real_radiograph_in_eleven_containers(shared):
    files = sorted((shared / "data/wild/derived").iterdir())
    expected = np.asarray(Image.open(shared / "data/wild/derived/expected.png")) / 255
    assert len(files) == 11
    for file in files:
        assert np.abs(read_image(file) - expected).mean() < 0.004, file.name


@pytest.mark.filterwarnings("ignore")
def test_damaged_lossless_jpeg_does_not_crash_the_process(shared):
    whole = (shared / "data/wild/derived/jpeg-lossless.dcm").read_bytes()
    expected = read_image(whole)
    precision = whole.index(b"\xff\xc3") + 4
    for bits in (0, 200):
        with pytest.raises(ImageError, match="damaged"):
            read_image(whole[:precision] + bytes([bits]) + whole[precision + 1 :])
        assert np.array_equal(read_image(whole), expected)


def test_real_dicom_has_bright_bone(shared):
    files = sorted((shared / "data/wild/chest-dicom").iterdir())
    assert len(files) == 6
    for file in files:
        pixels = read_image(file)
        assert np.array_equal(pixels, read_image(pydicom.dcmread(file)))
        band = pixels[len(pixels) * 3 // 10 : len(pixels) // 2]
        _, _, lung, _, spine, *_ = (part.mean() for part in np.array_split(band, 9, axis=1))
        assert (spine > lung) != ("mislabelled" in file.name), file.name
