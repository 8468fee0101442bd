import contextlib
import gzip
import io
import struct
import tracemalloc
import zlib
from pathlib import Path

import hypothesis
import numpy as np
import pytest
import torch
from hypothesis import strategies
from numpy.testing import assert_allclose
from PIL import Image, ImageFile
from pydicom import Dataset, uid
from pydicom.data import get_testdata_file

from ratchet_trt import ImageError, read_image
from support.image_files import (
    GREY,
    SAME_PICTURE,
    TWELVE_BIT,
    compressed,
    holding_jpeg,
    in_syntax,
    tiff,
)
from support.images import dicom, dicom_bytes, encoded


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
    "zeroed jpeg": (lambda: encoded(GREY, "JPEG")[:700] + bytes(9000), "cut off"),
    "cut tiff": (lambda: tiff(TWELVE_BIT)[:-900], "cut off"),
    "only padding": (lambda: dicom_bytes(dicom(GREY * 0, PixelPaddingValue=0)), "is blank"),
    "swapped sides": (lambda: compressed(uid.JPEG2000Lossless, Rows=70, Columns=90), "not match"),
    "video": (lambda: holding_jpeg(b"a film", uid.MPEG2MPML), "cannot be read .MPEG2"),
    "report": (lambda: Path(get_testdata_file("test-SR.dcm")).read_bytes(), "Comprehensive SR"),
    "wrong width": (lambda: dicom_bytes(dicom(GREY, Columns=69)), "more pixel data"),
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


@pytest.mark.filterwarnings("ignore")
@hypothesis.settings(max_examples=300)
@hypothesis.given(strategies.sampled_from(list(SAME_PICTURE)), strategies.floats(0, 1))
def test_a_file_cut_anywhere_is_refused_or_still_right(form, share):
    whole = SAME_PICTURE[form]()
    hypothesis.assume(isinstance(whole, bytes))
    with contextlib.suppress(ImageError):
        assert_allclose(read_image(whole[: int(len(whole) * share)]), GREY / 255, atol=2e-4)


@pytest.mark.parametrize("format", ["PNG", "JPEG", "TIFF", "BMP"])
def test_a_cut_file_is_refused_though_the_host_lets_pillow_fill_it_in(format, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    with pytest.raises(ImageError, match="cut off"):
        read_image(encoded(GREY, format)[:-400])


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian])
def test_no_memory_goes_on_the_pixels_of_a_refused_file(syntax, tmp_path):
    size = 102_000_000
    huge = in_syntax(syntax, Rows=10_100, Columns=10_100, PixelData=bytes(size))
    (tmp_path / "huge").write_bytes(huge)
    tracemalloc.start()
    try:
        with pytest.raises(ImageError, match="too large"):
            read_image(tmp_path / "huge")
        assert tracemalloc.get_traced_memory()[1] < size / 10
    finally:
        tracemalloc.stop()


def test_a_small_picture_in_a_file_that_inflates_hugely_is_refused():
    whole = in_syntax(uid.DeflatedExplicitVRLittleEndian)
    start = 144 + int.from_bytes(whole[140:144], "little")
    deflater = zlib.compressobj(wbits=-zlib.MAX_WBITS)
    dataset, megabyte = (
        deflater.compress(data) + deflater.flush(zlib.Z_FULL_FLUSH)
        for data in (zlib.decompress(whole[start:], -zlib.MAX_WBITS), bytes(10**6))
    )
    with pytest.raises(ImageError, match="inflates to more than 256 MB"):
        read_image(whole[:start] + dataset + megabyte * 257 + deflater.flush())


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
        (torch.rand(9, 9, requires_grad=True), "detach"),
        (Dataset(), "no pixel data"),
    ],
)
def test_other_bad_sources(source, cause):
    with pytest.raises(ImageError, match=cause):
        read_image(source)


def test_damaged_lossless_jpeg_does_not_crash_the_process(shared):
    whole = (shared / "data/wild/derived/jpeg-lossless.dcm").read_bytes()
    expected = read_image(whole)
    precision = whole.index(b"\xff\xc3") + 4
    for bits in (0, 200):
        with pytest.raises(ImageError, match="damaged"):
            read_image(whole[:precision] + bytes([bits]) + whole[precision + 1 :])
        assert np.array_equal(read_image(whole), expected)
