"""Files of the kinds that other programs have misread in silence."""

import gzip
import io
import json
import tarfile
import zipfile

import numpy as np
import pydicom
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate, get_frame

import ratchet_trt
from ratchet_trt import ImageError, read_image
from support.dicom_tools import dcmtk, run
from support.image_files import GREY, TWELVE_BIT, compressed, holding_jpeg, lookup_table
from support.images import dicom, dicom_bytes, encoded, phantom

JPEG = encoded(GREY, "JPEG", quality=95)
COLOUR = np.dstack([GREY] * 3)
LUMA = np.dstack([GREY, *[np.full_like(GREY, 128)] * 2])


def spotted(values, *spots):
    values = values.copy()
    values[1, : len(spots)] = spots
    return values


def deep_stream(values, syntax, **attributes):
    """The stream has all 16 bits, whatever the header says."""
    dataset = dicom(values)
    dataset.compress(syntax)
    dataset.update(attributes)
    return dicom_bytes(dataset)


def jpeg_as(stream, **attributes):
    dataset = pydicom.dcmread(io.BytesIO(holding_jpeg(stream)))
    dataset.update(attributes)
    return dicom_bytes(dataset)


def colour_jpeg(stated, **options):
    stream = encoded(COLOUR, "JPEG", quality=95, **options)
    return jpeg_as(stream, SamplesPerPixel=3, PhotometricInterpretation=stated)


def by_dcmtk(folder, *options):
    file = folder / "deep.dcm"
    file.write_bytes(dicom_bytes(dicom(TWELVE_BIT, bits=12)))
    assert run(dcmtk("dcmcjpeg"), *options, file, file).returncode == 0
    return pydicom.dcmread(file)


OVERLAID = TWELVE_BIT | spotted(0 * TWELVE_BIT, 0, 0x8000, 0x8000)
TWELVE = {"BitsStored": 12, "HighBit": 11}
WINDOW = {"WindowCenter": 2048, "WindowWidth": 4096}
LOOK_ALIKE = {
    "overlay in jpeg-ls": lambda: deep_stream(OVERLAID, uid.JPEGLSLossless, **TWELVE),
    "overlay in jpeg 2000": lambda: deep_stream(OVERLAID, uid.JPEG2000Lossless, **TWELVE),
    "overlay in rle": lambda: deep_stream(OVERLAID, uid.RLELossless, **TWELVE),
    "too few bits": lambda: dicom(TWELVE_BIT * 4, **TWELVE),
    "too few bits in rle": lambda: deep_stream(TWELVE_BIT * 4, uid.RLELossless, **TWELVE),
    "too few bits in jpeg-ls": lambda: deep_stream(TWELVE_BIT * 4, uid.JPEGLSLossless, **TWELVE),
    "hot png": lambda: encoded(spotted(TWELVE_BIT, 65535, 30000)),
    "hot dicom": lambda: dicom(spotted(TWELVE_BIT, 65535)),
    "hot and cold": lambda: spotted(TWELVE_BIT.astype(np.int16) - 1000, -32768, 32767),
    "hot rescaled": lambda: dicom(spotted(TWELVE_BIT, 65535), RescaleSlope=2),
    "hot float tiff": lambda: encoded(spotted(GREY.astype(np.float32), 1e9), "TIFF"),
    "offset": lambda: dicom(TWELVE_BIT + 12000),
    "small offset": lambda: encoded(TWELVE_BIT + 1000),
    "offset with a dead pixel": lambda: spotted(TWELVE_BIT + 40000, 0),
    "window for more bits": lambda: dicom(GREY, **WINDOW),
    "window for fewer bits": lambda: dicom(TWELVE_BIT + 4090, **WINDOW),
    "second window": lambda: dicom(TWELVE_BIT, WindowCenter=[-9, 2048], WindowWidth=[9, 4096]),
    "table beside the data": lambda: dicom(
        TWELVE_BIT, VOILUTSequence=lookup_table(range(256), first=9000), **WINDOW
    ),
    "8 bits in 16": lambda: jpeg_as(JPEG, BitsAllocated=16),
    "8 bits called 12": lambda: jpeg_as(JPEG, BitsAllocated=16, **TWELVE),
    "filler": lambda: jpeg_as(JPEG + b"\xff\x55" * 400),
    "stray bytes": lambda: JPEG[:-2] + bytes(40) + JPEG[-2:],
    "progressive": lambda: encoded(GREY, "JPEG", quality=95, progressive=True),
    "cmyk jpeg": lambda: encoded(Image.fromarray(GREY).convert("CMYK"), "JPEG", quality=95),
    "ycbcr jpeg called rgb": lambda: colour_jpeg("RGB"),
    "ycbcr jpeg": lambda: colour_jpeg("YBR_FULL_422"),
    "rgb jpeg called ycbcr": lambda: colour_jpeg("YBR_FULL", keep_rgb=True),
    "ycbcr called rgb": lambda: dicom(LUMA, "RGB"),
    "rgb called ycbcr": lambda: dicom(COLOUR, "YBR_FULL"),
    "mirrored": lambda: dicom(GREY[:, ::-1], PatientOrientation=["R", "F"]),
    "head down": lambda: dicom(GREY[::-1], PatientOrientation=["LP", "HR"]),
    "upside down": lambda: dicom(GREY[::-1, ::-1], PatientOrientation=["R", "H"]),
    "turned left": lambda: dicom(np.rot90(GREY), PatientOrientation=["F", "R"]),
    "turned right": lambda: dicom(np.rot90(GREY, -1), PatientOrientation=["H", "L"]),
    "lateral": lambda: dicom(GREY, PatientOrientation=["P", "F"]),
    "impossible orientation": lambda: dicom(GREY, PatientOrientation=["R", "L"]),
    "flat pixels": lambda: dicom(GREY.repeat(2, 0), PixelSpacing=[0.1, 0.2]),
    "tall pixels": lambda: dicom(GREY.repeat(3, 1), PixelAspectRatio=[3, 1]),
    "flat and turned": lambda: dicom(
        GREY.T.repeat(2, 0),
        PixelSpacing=[0, 0],
        ImagerPixelSpacing=[1, 2],
        PatientOrientation=["F", "L"],
    ),
    "shutter with no edges": lambda: dicom(GREY, ShutterShape="RECTANGULAR"),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", LOOK_ALIKE)
def test_the_picture_is_what_was_meant(kind):
    assert np.abs(read_image(LOOK_ALIKE[kind]()) - GREY / 255)[2:].mean() < 0.01


ROWS, COLUMNS = np.indices(GREY.shape) + 1
EDGES = {
    "ShutterLeftVerticalEdge": 6,
    "ShutterRightVerticalEdge": 60,
    "ShutterUpperHorizontalEdge": 11,
    "ShutterLowerHorizontalEdge": 200,
}
CIRCLE = {"CenterOfCircularShutter": [45, 35], "RadiusOfCircularShutter": 33}
IN_RECTANGLE = (COLUMNS >= 6) & (COLUMNS <= 60) & (ROWS >= 11)
IN_CIRCLE = np.hypot(ROWS - 45, COLUMNS - 35) <= 33


@pytest.mark.parametrize(
    ("shape", "attributes", "shown"),
    [
        ("RECTANGULAR", EDGES, IN_RECTANGLE),
        ("CIRCULAR", CIRCLE, IN_CIRCLE),
        (["CIRCULAR", "RECTANGULAR"], EDGES | CIRCLE, IN_CIRCLE & IN_RECTANGLE),
        ("POLYGONAL", {"VerticesOfThePolygonalShutter": [1, 1, 90, 1, 90, 90]}, COLUMNS <= ROWS),
    ],
)
def test_what_a_shutter_hides_is_black_and_sets_no_scale(shape, attributes, shown):
    values = np.where(shown, TWELVE_BIT, 65535).astype(np.uint16)
    pixels = read_image(dicom(values, ShutterShape=shape, **attributes))
    assert_allclose(pixels, shown * GREY / 255, atol=2e-4)


def halved(stream):
    return stream[: len(stream) * 3 // 4] + b"\xff\xd9"


def with_halved_stream(dataset):
    dataset.PixelData = encapsulate([halved(get_frame(dataset.PixelData, 0))])
    return dataset


@pytest.mark.parametrize(
    "make",
    [
        lambda: halved(JPEG),
        lambda: Image.open(io.BytesIO(halved(JPEG))),
        lambda: halved(encoded(COLOUR, "JPEG", quality=95)),
        lambda: halved(encoded(GREY, "JPEG", quality=95, progressive=True)),
        lambda: halved(encoded(GREY, "JPEG", quality=95, restart_marker_rows=1)),
        lambda: halved(JPEG.replace(b"\xff\xdb", b"stray\xff\xdb", 1)),
        lambda: holding_jpeg(halved(JPEG)),
        lambda: with_halved_stream(pydicom.dcmread(io.BytesIO(colour_jpeg("RGB")))),
        lambda: with_halved_stream(pydicom.dcmread(io.BytesIO(compressed(uid.JPEGLSLossless)))),
        lambda: with_halved_stream(pydicom.dcmread(io.BytesIO(compressed(uid.JPEG2000Lossless)))),
    ],
)
def test_a_scan_that_ends_early_is_refused(make):
    with pytest.raises(ImageError, match="cut off or damaged"):
        read_image(make())


@pytest.mark.parametrize("options", [["+e1"], ["+ee", "+bt"]], ids=["lossless", "12-bit lossy"])
def test_deep_jpeg_is_read_whole_or_not_at_all(options, tmp_path):
    dataset = by_dcmtk(tmp_path, *options)
    assert_allclose(read_image(dataset), GREY / 255, atol=0.01)
    with pytest.raises(ImageError, match="ends before the picture"):
        read_image(with_halved_stream(dataset))


def archived(opener):
    file = io.BytesIO()
    with opener(file) as archive:
        archive.writestr("a", "") if opener is zipped else archive.addfile(tarfile.TarInfo("a"))
    return file.getvalue()


def zipped(file):
    return zipfile.ZipFile(file, "w")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (encoded(GREY, "WEBP"), "WebP image.*save it as PNG"),
        (encoded(GREY, "GIF"), "GIF image"),
        (encoded(GREY, "JPEG2000"), "JPEG 2000 image"),
        (encoded(GREY, "PPM"), "PGM"),
        (encoded(GREY, "PDF"), "PDF document"),
        (archived(zipped), "zip archive.*Unpack it"),
        (archived(lambda file: tarfile.TarFile(fileobj=file, mode="w")), "tar archive"),
        (gzip.compress(JPEG), "gzip archive"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_format_that_is_not_read_is_named(data, message):
    with pytest.raises(ImageError, match=message):
        read_image(data)


@pytest.mark.parametrize(
    "ruined",
    [
        phantom() / 255 / 255,
        phantom() // 8 + 200,
        np.pad(phantom() // 16, 5, constant_values=255),
        dicom(phantom(), WindowCenter=60, WindowWidth=80),
    ],
    ids=["scaled twice", "washed out", "dark in a white frame", "narrow window"],
)
def test_a_picture_that_stays_ruined_is_called_so(ruined, tiny):
    warnings = tiny.generate(ruined, max_tokens=2, strict=False).warnings
    assert "low_contrast" in {warning.code for warning in warnings}
    with pytest.raises(ImageError, match="nearly one grey"):
        tiny.generate(ruined, strict=True)


def matches(pixels, reference):
    expected = read_image(reference)
    resized = np.asarray(Image.fromarray(pixels).resize(expected.shape[::-1]))
    return (
        np.divide(*pixels.shape) == pytest.approx(np.divide(*expected.shape), rel=0.02)
        and np.corrcoef(resized.ravel(), expected.ravel())[0, 1] > 0.99
        and 0.8 <= resized.std() / expected.std() <= 1.6
    )


def test_files_made_after_public_reports(shared):
    folder, model = shared / "data/faults", ratchet_trt.load(backend="cpu")
    cases = json.loads((folder / "expected.json").read_text())["files"]
    assert len(cases) == 16
    for name, case in cases.items():
        try:
            codes = {warning.code for warning in model.generate(folder / name).warnings}
        except ImageError:
            assert "refusal" in case["accept"], name
            continue
        if case["match"]:
            assert matches(read_image(folder / name), folder / case["match"]), name
            assert not codes & {"low_contrast", "inverted", "rotated", "wrong_view"}, name
        else:
            assert "unprocessed" in codes, name
    study = sorted((folder / "study").iterdir())
    for views in (study, study[::-1]):
        assert model.generate(views).text == model.generate(folder / "reference.png").text
