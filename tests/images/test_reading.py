import io

import numpy as np
import pydicom
import pytest
import tifffile
from numpy.testing import assert_allclose
from PIL import Image, ImageOps
from pydicom import Dataset, uid

from ratchet_trt import ImageError, read_image
from ratchet_trt.images import read_view
from support.image_files import (
    GREY,
    SAME_PICTURE,
    SIGNED,
    TWELVE_BIT,
    holding_jpeg,
    rotated_by_exif,
    tiff,
    without,
)
from support.images import dicom, dicom_bytes, encoded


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


def test_one_real_radiograph_in_eleven_containers(shared):
    files = sorted((shared / "data/wild/derived").iterdir())
    expected = np.asarray(Image.open(shared / "data/wild/derived/expected.png")) / 255
    assert len(files) == 11
    for file in files:
        assert np.abs(read_image(file) - expected).mean() < 0.004, file.name


@pytest.mark.filterwarnings("ignore")
def test_real_dicom_has_bright_bone(shared):
    files = sorted((shared / "data/wild/chest-dicom").iterdir())
    assert len(files) == 6
    for file in files:
        pixels = read_image(file)
        assert np.array_equal(pixels, read_image(pydicom.dcmread(file)))
        band = pixels[len(pixels) * 3 // 10 : len(pixels) // 2]
        _, _, lung, _, spine, *_ = (part.mean() for part in np.array_split(band, 9, axis=1))
        assert (spine > lung) != ("mislabelled" in file.name), file.name
