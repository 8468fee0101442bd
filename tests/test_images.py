import contextlib
import gzip
import io
import struct
import tracemalloc
import zlib
from pathlib import Path

import hypothesis
import numpy as np
import pydicom
import pytest
import tifffile
import torch
from hypothesis import strategies
from numpy.testing import assert_allclose
from PIL import Image, ImageFile, ImageOps
from pydicom import Dataset, uid
from pydicom.data import get_testdata_file
from pydicom.encaps import encapsulate, get_frame

from ratchet_trt import ImageError, read_image
from ratchet_trt.images import read_view
from support.images import dicom, dicom_bytes, encoded, phantom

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


@pytest.mark.filterwarnings("ignore:.*excess padding")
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


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_deep_tiff_is_turned_as_pillow_turns_others(orientation):
    picture = Image.fromarray(GREY)
    picture.getexif()[0x0112] = orientation
    file = tiff(TWELVE_BIT, extratags=[(0x0112, "H", 1, orientation)])
    assert_allclose(read_image(file) * 255, ImageOps.exif_transpose(picture), atol=0.05)


@pytest.mark.parametrize(
    ("values", "fill", "attributes"),
    [
        (TWELVE_BIT, 65535, {"PixelPaddingValue": 65535}),
        (TWELVE_BIT, 9000, {"PixelPaddingValue": 9999, "PixelPaddingRangeLimit": 8000}),
        (TWELVE_BIT, 9000, {"PixelPaddingValue": 9000, "WindowCenter": 2048, "WindowWidth": 4096}),
        (SIGNED, -32768, {"PixelPaddingValue": -32768}),
        (SIGNED, -32768, {"PixelPaddingValue": 32768}),
        (GREY + np.uint16(9), 0, {"PixelPaddingValue": 0, "RescaleSlope": 2}),
        (~GREY + np.int16(0), -5, {"PixelPaddingValue": -5, "PresentationLUTShape": "INVERSE"}),
    ],
)
def test_padding_is_black_and_takes_no_part_in_scaling(values, fill, attributes):
    padded = dicom(np.pad(values, 9, constant_values=fill), **attributes)
    assert_allclose(read_image(padded), np.pad(GREY / 255, 9), atol=2e-4)


def test_a_padding_value_that_the_anatomy_uses_makes_no_holes():
    values = np.pad(GREY, 1, constant_values=9)
    assert_allclose(read_image(dicom(values, PixelPaddingValue=255)), values / 255, atol=0.004)


def test_anatomy_that_saturates_at_the_padding_value_stays_bright():
    rows, columns = np.indices((128, 128))
    values = (16 * (rows + columns - 80)).clip(0).astype(np.uint16)  # 0 in a corner
    plain = read_image(dicom(values, "MONOCHROME1"))
    assert plain[0, 0] == 1
    assert np.array_equal(read_image(dicom(values, "MONOCHROME1", PixelPaddingValue=0)), plain)


def test_a_high_bit_that_is_one_too_high_shifts_nothing():
    values = TWELVE_BIT.copy()
    values[0] |= 0x8000  # an overlay
    assert_allclose(read_image(dicom(values, BitsStored=12, HighBit=12)), GREY / 255, atol=2e-4)


def test_a_stack_of_grey_planes_is_not_mixed_as_colours(tmp_path):
    stack = np.stack([TWELVE_BIT] * 3)
    tifffile.imwrite(tmp_path / "a.tif", stack, photometric="minisblack", planarconfig="separate")
    with pytest.raises(ImageError, match="3 frames"):
        read_image(tmp_path / "a.tif")


def code(value, meaning):
    item = Dataset()
    item.CodeValue, item.CodeMeaning = value, meaning
    return [item]


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({}, ("", "", "")),
        ({"Modality": "DX", "BodyPartExamined": "HIP", "ViewPosition": ""}, ("DX", "HIP", "")),
        ({"ViewPosition": "PA", "ViewCodeSequence": code("R-10236", "side")}, ("", "", "PA")),
        ({"ViewCodeSequence": code("399173006", "seitlich")}, ("", "", "LL")),
        ({"AnatomicRegionSequence": code("T-D3000", "Torace")}, ("", "CHEST", "")),
        ({"AnatomicRegionSequence": code("72696002", "Knee")}, ("", "KNEE", "")),
    ],
)
def test_a_view_has_the_tags_that_say_what_it_shows(attributes, expected):
    for source in (dicom(GREY, **attributes), dicom_bytes(dicom(GREY, **attributes))):
        view = read_view(source)
        assert (view.modality, view.body_part, view.view_position) == expected
    assert read_view(GREY).modality == ""


def test_reading_leaves_a_dataset_as_it_was():
    dataset = pydicom.dcmread(io.BytesIO(without("SamplesPerPixel")))
    read_image(dataset)
    assert dataset == pydicom.dcmread(io.BytesIO(dicom_bytes(dataset)))
    assert "SamplesPerPixel" not in dataset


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
    with pytest.raises(ImageError, match="inflates to more than 1 GB"):
        read_image(whole[:start] + dataset + megabyte * 1001 + deflater.flush())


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
